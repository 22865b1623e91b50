/* SRD's completion statuses, the ends of QPs and handles, and packets that should not have come. */
#include <errno.h>
#include <stdlib.h>

#include "client/engine/poll.h"
#include "client/engine/srd_stream.h"
#include "tests/unit/srd_network.h"

/* Node 0 sends and node 1 receives. */
static struct network *network;
static struct node *sender;
static struct host *client;
static struct host *server;

static const struct work plain_send = { .opcode = IBV_WR_SEND, .to = 1, .length = 8 };

static int set_up(bool wire)
{
	network = network_create(3, wire);
	sender = &network->nodes[0];
	client = sender->host;
	server = network->nodes[1].host;
	return 0;
}

static int on_wire(void **state)
{
	(void)state;
	return set_up(true);
}

static int on_local_link(void **state)
{
	(void)state;
	return set_up(false);
}

static int tear_down(void **state)
{
	(void)state;
	network_destroy(network);
	return 0;
}

static uint32_t next_status(void)
{
	return network_await(network, &client->send_cq).status;
}

static uint32_t status_of(struct work work)
{
	node_post(sender, work);
	return next_status();
}

static void assert_sends_work(void)
{
	host_post_recv(server, 99, 0, HOST_MTU);
	assert_int_equal(status_of(plain_send), IBV_WC_SUCCESS);
	assert_int_equal(network_await(network, &server->recv_cq).wr_id, 99);
}

static void move_to(struct host *host, enum ibv_qp_state state)
{
	host_modify(host, (struct ibv_qp_attr){ .qp_state = state, .en_sqd_async_notify = 1 },
		    IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY);
}

static void each_failure_has_its_status(void **state)
{
	static const char zeros[HOST_MEMORY];
	static const struct {
		struct work work;
		enum ibv_wc_status status;
	} cases[] = {
		{ { .opcode = IBV_WR_SEND, .to = 1, .length = HOST_MTU + 1 }, IBV_WC_LOC_LEN_ERR },
		{ { .opcode = IBV_WR_RDMA_READ, .to = 1, .length = SRD_RDMA_SIZE_MAX + 1 },
		  IBV_WC_LOC_LEN_ERR },
		{ { .opcode = IBV_WR_SEND, .to = 1, .length = 8, .lkey = 1 }, IBV_WC_LOC_PROT_ERR },
		{ { .opcode = IBV_WR_RDMA_READ, .to = 1, .length = 9000, .lkey = 1 },
		  IBV_WC_LOC_PROT_ERR },
		{ { .opcode = IBV_WR_SEND, .to = 1, .qkey = 1 }, IBV_WC_REM_INV_RD_REQ_ERR },
		{ { .opcode = IBV_WR_SEND, .to = 1, .qpn = VACANT_QPN },
		  IBV_WC_REM_INV_RD_REQ_ERR },
		{ { .opcode = IBV_WR_SEND, .to = 0, .qpn = UNROUTED_QPN },
		  IBV_WC_REM_INV_RD_REQ_ERR },
		{ { .opcode = IBV_WR_SEND, .to = 1, .qpn = UNROUTED_QPN },
		  IBV_WC_RESP_TIMEOUT_ERR },
		{ { .opcode = IBV_WR_RDMA_READ, .to = 1, .length = 9000, .rkey = 1 },
		  IBV_WC_REM_ACCESS_ERR },
		{ { .opcode = IBV_WR_RDMA_WRITE,
		    .to = 1,
		    .length = 9000,
		    .remote_offset = HOST_MEMORY - 8999 },
		  IBV_WC_REM_ACCESS_ERR },
	};

	(void)state;
	memset(client->memory + 8, 1, HOST_MEMORY - 8);
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_int_equal(status_of(cases[i].work), cases[i].status);
		assert_sends_work();
	}
	assert_memory_equal(server->memory, zeros, HOST_MEMORY);
	assert_int_equal(host_event(client), HOST_NO_EVENT);
	assert_int_equal(host_event(server), HOST_NO_EVENT);
}

static void bad_receive_fails_both_ends(void **state)
{
	(void)state;
	host_post_recv(server, 1, 0, 7);
	assert_int_equal(status_of(plain_send), IBV_WC_REM_INV_REQ_ERR);
	assert_int_equal(network_await(network, &server->recv_cq).status, IBV_WC_LOC_LEN_ERR);
	host_post_recv(server, 2, HOST_MEMORY, 8);
	assert_int_equal(status_of(plain_send), IBV_WC_REM_OP_ERR);
	assert_int_equal(network_await(network, &server->recv_cq).status, IBV_WC_LOC_PROT_ERR);
	assert_sends_work();
}

static void rnr_retries_are_counted(void **state)
{
	(void)state;
	network->duplication = network->nodes[0].link->window_bytes ? 500 : 0;
	for (int retries = 0; retries < SRD_RNR_WITHOUT_END; retries++) {
		server->counters[COUNTER_SEND_RNR_ERR] = 0;
		host_modify(client, (struct ibv_qp_attr){ .rnr_retry = retries }, IBV_QP_RNR_RETRY);
		assert_int_equal(status_of(plain_send), IBV_WC_RNR_RETRY_EXC_ERR);
		assert_int_equal(server->counters[COUNTER_SEND_RNR_ERR], retries + 1);
	}
	assert_sends_work();
}

static void stuck_send_holds_nothing_up(void **state)
{
	const struct qp *qp = &client->qp;
	struct work stuck = plain_send;

	(void)state;
	stuck.id = 1000;
	node_post(sender, stuck);
	for (uint32_t i = 0; i < 4 * HOST_DEPTH; i++) {
		node_post(sender,
			  (struct work){ .id = i, .opcode = IBV_WR_RDMA_WRITE, .to = 1 + i % 2 });
		assert_int_equal(network_await(network, &client->send_cq).wr_id, i);
	}
	network_run_for(network, 3 * NSEC_PER_SEC);
	assert_int_equal(qp->header->sq.pidx - qp->header->sq.cidx, 1);
	assert_int_equal(qp_send_at(qp, qp->header->sq.cidx)->wr_id, stuck.id);
	assert_int_equal(qp_send_at(qp, qp->header->sq.cidx)->stamp, qp->header->sq.cidx);
	host_post_recv(server, 1, 0, 8);
	assert_int_equal(next_status(), IBV_WC_SUCCESS);
	assert_true(TAILQ_EMPTY(&client->engine.timers));
}

static void refusal_outlasts_a_duplicate(void **state)
{
	(void)state;
	host_modify(client, (struct ibv_qp_attr){ .rnr_retry = 0 }, IBV_QP_RNR_RETRY);
	assert_int_equal(status_of(plain_send), IBV_WC_RNR_RETRY_EXC_ERR);
	host_post_recv(server, 1, 0, 8);
	host_inject(server, &network->last_request->packet, network->last_request->payload);
	network_run_for(network, NSEC_PER_MSEC);
	assert_int_equal(server->counters[COUNTER_DUPLICATE_REQUEST], 1);
	assert_int_equal(cq_pending(&server->recv_cq), 0);
}

/* The server takes a send, and the client hears nothing of it. */
static void lose_an_ack(void)
{
	assert_sends_work();
	network->nodes[1].dead_paths = UINT32_MAX;
	host_post_recv(server, 1, 0, 8);
	node_post(sender, plain_send);
	network_await(network, &server->recv_cq);
}

static void assert_not_taken_again(enum ibv_wc_status status)
{
	network->nodes[1].dead_paths = 0;
	host_post_recv(server, 2, 0, 8);
	assert_int_equal(next_status(), status);
	assert_int_equal(cq_pending(&server->recv_cq), 0);
	assert_int_equal(status_of(plain_send), IBV_WC_SUCCESS);
	assert_int_equal(network_await(network, &server->recv_cq).wr_id, 2);
}

static void reset_forgets_no_verdict(void **state)
{
	(void)state;
	lose_an_ack();
	node_restart(&network->nodes[1]);
	assert_not_taken_again(IBV_WC_SUCCESS);
}

static void replace_server_qp(void)
{
	qp_detach(&server->qp);
	assert_int_equal(qp_attach(&server->qp), 0);
	node_restart(&network->nodes[1]);
}

static void next_owner_of_a_number_refuses_old_streams(void **state)
{
	(void)state;
	lose_an_ack();
	replace_server_qp();
	network_step(network);
	assert_not_taken_again(IBV_WC_REM_OP_ERR);
}

static void last_ack_is_repeated_on_destroy(void **state)
{
	(void)state;
	lose_an_ack();
	replace_server_qp();
	network->nodes[1].dead_paths = 0;
	assert_int_equal(next_status(), IBV_WC_SUCCESS);
}

static void reclaimed_stream_takes_no_duplicate(void **state)
{
	struct parcel *old;

	(void)state;
	assert_sends_work();
	old = network->last_request;
	network->last_request = NULL;
	virtual_now += SRD_RECLAIM_TIME;
	assert_sends_work();
	assert_int_equal(server->engine.used_streams.count, 1);
	host_post_recv(server, 1, 0, 8);
	host_inject(server, &old->packet, old->payload);
	free(old);
	network_run_for(network, NSEC_PER_MSEC);
	assert_int_equal(cq_pending(&server->recv_cq), 0);
	assert_int_equal(server->counters[COUNTER_DROP_WRONG_PEER], 1);
	assert_int_equal(status_of(plain_send), IBV_WC_SUCCESS);
}

static void silent_peer_fails_alone(void **state)
{
	const struct srd_peer_row *row = node_table(sender)->rows;
	uint64_t start;

	(void)state;
	assert_sends_work();
	start = virtual_now;
	network->nodes[1].stopped = true;
	node_post(sender,
		  (struct work){ .opcode = IBV_WR_RDMA_WRITE, .to = 1, .length = HOST_MEMORY });
	node_post(sender, plain_send);
	assert_int_equal(status_of((struct work){ .opcode = IBV_WR_RDMA_WRITE, .to = 2 }),
			 IBV_WC_SUCCESS);
	assert_true(virtual_now - start < NSEC_PER_MSEC);
	assert_int_equal(row->state, SRD_PEER_ACTIVE);
	assert_int_equal(row->messages, 2);
	assert_int_equal(next_status(), IBV_WC_RESP_TIMEOUT_ERR);
	assert_int_equal(next_status(), IBV_WC_RESP_TIMEOUT_ERR);
	assert_in_range(virtual_now - start, 2 * NSEC_PER_SEC, 2200 * NSEC_PER_MSEC);
	assert_int_equal(sender->silent_peers, 1);
	assert_int_equal(row->state, SRD_PEER_SILENT);
	assert_int_equal(row->in_flight, 0);
	assert_true(TAILQ_EMPTY(&client->engine.timers));

	network->nodes[1].stopped = false;
	network_run_for(network, NSEC_PER_MSEC);
	assert_sends_work();
}

static void stopped_local_peer_is_waited_for(void **state)
{
	(void)state;
	sender->unread = true;
	host_post_recv(server, 1, 0, 8);
	node_post(sender, plain_send);
	network_run_for(network, 60 * NSEC_PER_SEC);
	sender->unread = false;
	assert_int_equal(next_status(), IBV_WC_SUCCESS);
}

static void lost_link_fails_its_sends(void **state)
{
	(void)state;
	node_post(sender, plain_send);
	network_run_for(network, NSEC_PER_MSEC);
	link_take_down(sender->link);
	assert_int_equal(next_status(), IBV_WC_RESP_TIMEOUT_ERR);
	assert_int_equal(sender->silent_peers, 1);
	link_take_down(network->nodes[1].link);
	assert_int_equal(server->engine.local_streams.count, 0);
}

static void read_waits_for_room(void **state)
{
	(void)state;
	assert_sends_work();
	random_fill(&network->seed, server->memory, HOST_MEMORY);
	network->nodes[1].unread = true;
	for (uint32_t i = 0; i < 8; i++) {
		network->nodes[1].link->segment_max = LINK_SEGMENT_MAX;
		node_post(&network->nodes[1], (struct work){ .opcode = IBV_WR_RDMA_WRITE,
							     .to = i % 2 * 2,
							     .qpn = VACANT_QPN + 2 + i,
							     .length = HOST_MEMORY });
	}
	network_run_for(network, NSEC_PER_MSEC);
	node_post(sender,
		  (struct work){ .opcode = IBV_WR_RDMA_READ, .to = 1, .length = HOST_MEMORY });
	network_run_for(network, NSEC_PER_MSEC);
	network->nodes[1].unread = false;
	assert_int_equal(next_status(), IBV_WC_SUCCESS);
	assert_true(node_table(sender)->rows[0].sent > 1 + HOST_MEMORY / 4032 + 1);
	assert_memory_equal(client->memory, server->memory, HOST_MEMORY);
}

static void destroyed_handle_fails_its_sends(void **state)
{
	(void)state;
	node_post(sender, plain_send);
	node_post(sender, (struct work){ .opcode = IBV_WR_SEND, .to = 2 });
	network_run_for(network, NSEC_PER_MSEC);
	srd_remove_ah(&client->engine, &sender->ahs[1]);
	assert_int_equal(next_status(), IBV_WC_LOC_QP_OP_ERR);
	assert_int_equal(status_of(plain_send), IBV_WC_LOC_QP_OP_ERR);
	host_post_recv(network->nodes[2].host, 1, 0, 8);
	assert_int_equal(next_status(), IBV_WC_SUCCESS);
}

static void drain_then_flush(void **state)
{
	struct ibv_recv_wr receive = { 0 };
	struct ibv_recv_wr *bad_receive;
	struct ibv_send_wr send = { .opcode = IBV_WR_SEND, .wr.ud.ah = &sender->ahs[1].verbs };
	struct ibv_send_wr *bad;

	(void)state;
	node_post(sender, plain_send);
	move_to(client, IBV_QPS_SQD);
	node_post(sender, (struct work){ .id = 1, .opcode = IBV_WR_SEND, .to = 2 });
	network_run_for(network, NSEC_PER_MSEC);
	assert_int_equal(host_event(client), HOST_NO_EVENT);
	host_post_recv(server, 1, 0, 8);
	assert_int_equal(next_status(), IBV_WC_SUCCESS);
	assert_int_equal(host_event(client), IBV_EVENT_SQ_DRAINED);
	assert_int_equal(network->nodes[2].host->counters[COUNTER_RCVD_PKTS], 0);

	move_to(client, IBV_QPS_RTS);
	network_run_for(network, NSEC_PER_MSEC);
	move_to(client, IBV_QPS_SQD);
	node_post(sender, (struct work){ .id = 2, .opcode = IBV_WR_SEND, .to = 2 });
	move_to(client, IBV_QPS_ERR);
	for (uint64_t id = 1; id <= 2; id++) {
		const struct cq_entry entry = network_await(network, &client->send_cq);

		assert_int_equal(entry.status, IBV_WC_WR_FLUSH_ERR);
		assert_int_equal(entry.wr_id, id);
	}
	assert_true(TAILQ_EMPTY(&client->engine.timers));
	assert_int_equal(qp_post_send(&client->qp, &send, &bad, NULL), -EINVAL);
	assert_int_equal(qp_post_recv(&client->qp, &receive, &bad_receive, NULL), -EINVAL);

	node_restart(sender);
	move_to(server, IBV_QPS_ERR);
	assert_int_equal(status_of(plain_send), IBV_WC_REM_INV_RD_REQ_ERR);
}

static void posting_has_rules(void **state)
{
	struct ibv_send_wr wr = { .opcode = IBV_WR_SEND, .wr.ud.ah = &sender->ahs[1].verbs };
	struct ibv_send_wr *bad;

	(void)state;
	client->qp.signal_all = false;
	assert_int_equal(qp_post_send(&client->qp, &wr, &bad, NULL), -EINVAL);
	wr.send_flags = IBV_SEND_SIGNALED | IBV_SEND_FENCE;
	assert_int_equal(qp_post_send(&client->qp, &wr, &bad, NULL), -EINVAL);
	wr.send_flags = IBV_SEND_SIGNALED;
	for (int i = 0; i < HOST_DEPTH; i++)
		assert_int_equal(qp_post_send(&client->qp, &wr, &bad, NULL), 0);
	assert_int_equal(qp_post_send(&client->qp, &wr, &bad, NULL), -ENOMEM);
	wr.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD;
	assert_int_equal(qp_post_send(&client->qp, &wr, &bad, NULL), -EINVAL);
}

static void full_cq_fails_the_qp(void **state)
{
	(void)state;
	client->send_cq.ring.size = 2;
	for (int i = 0; i < 8; i++)
		node_post(sender, (struct work){ .opcode = IBV_WR_RDMA_WRITE, .to = 1 });
	network_run_for(network, NSEC_PER_MSEC);
	assert_int_equal(client->qp.state, IBV_QPS_ERR);
	assert_int_equal(host_event(client), IBV_EVENT_CQ_ERR);
}

static void table_shows_the_latest_peers(void **state)
{
	const struct srd_peer_table *table = node_table(sender);
	struct work work = { .opcode = IBV_WR_RDMA_WRITE, .to = 1 };
	uint32_t shown = 0;

	(void)state;
	for (uint32_t i = 0; i < 2 * SRD_PEER_ROWS; i++) {
		work.qpn = 0x1000 + i;
		assert_int_equal(status_of(work), IBV_WC_REM_INV_RD_REQ_ERR);
	}
	assert_int_equal(table->peers, 2 * SRD_PEER_ROWS);
	for (uint32_t i = 0; i < table->rows_used; i++)
		shown += table->rows[i].serial && table->rows[i].qpn >= 0x1000 + SRD_PEER_ROWS;
	assert_int_equal(shown, SRD_PEER_ROWS);
	virtual_now += 2 * SRD_STALE_TIME;
	assert_sends_work();
	assert_int_equal(table->peers, 1);
}

/* Returns the header of the answer. */
static struct srd_header inject_request(uint8_t source, uint8_t opcode,
					const struct srd_header *header)
{
	static char reply[LINK_SEGMENT_MAX];
	char payload[sizeof(union ibv_gid) + SRD_HEADER_MAX] = { (char)source };
	struct srd_header answer;
	struct packet packet = { .opcode = opcode,
				 .qpn = node_qpn(1),
				 .length = sizeof(union ibv_gid) + srd_header_size(opcode) };

	srd_header_write(payload + sizeof(union ibv_gid), opcode, header);
	assert_true(host_inject(server, &packet, payload));
	engine_pass(&server->engine);
	assert_true(host_capture(server, &packet, reply));
	srd_header_read(reply, packet.opcode, &answer);
	return answer;
}

static void opens_alone_displace_no_stream(void **state)
{
	(void)state;
	assert_sends_work();
	for (uint32_t i = 0; i < SRD_UNUSED_STREAMS_MAX + 100; i++)
		inject_request(0, SRD_OPEN, &(struct srd_header){ .stream = i });
	assert_int_equal(server->engine.unused_streams.count, SRD_UNUSED_STREAMS_MAX);
	assert_sends_work();
}

static void old_local_streams_make_way(void **state)
{
	(void)state;
	assert_sends_work();
	for (uint32_t i = 0; i < SRD_STREAMS_MAX; i++)
		assert_int_equal(
			inject_request(0, SRD_WRITE, &(struct srd_header){ .stream = i }).verdict,
			0);
	assert_int_equal(server->engine.local_streams.count, SRD_LOCAL_STREAMS_MAX);
	assert_sends_work();
}

/* Returns how many streams it was given. */
static uint32_t use_streams_until_refused(uint8_t source)
{
	for (uint32_t count = 0;; count++) {
		struct srd_header header =
			inject_request(source, SRD_OPEN, &(struct srd_header){ .stream = count });

		if (header.verdict)
			return count;
		assert_true(count < SRD_STREAMS_MAX);
		header.base = 0;
		header.source_qpn = 0;
		inject_request(source, SRD_WRITE, &header);
	}
}

static void one_host_cannot_take_all_streams(void **state)
{
	uint32_t total = 1 + SRD_SOURCE_STREAMS_MAX;

	(void)state;
	assert_int_equal(use_streams_until_refused(0), SRD_SOURCE_STREAMS_MAX);
	assert_sends_work();
	for (uint8_t source = 1; source < 6; source++)
		total += use_streams_until_refused(source);
	assert_int_equal(total, SRD_STREAMS_MAX);
	virtual_now += SRD_RECLAIM_TIME;
	assert_int_equal(use_streams_until_refused(0), SRD_SOURCE_STREAMS_MAX);
}

static void send_above_the_peers_mtu_fails_at_once(void **state)
{
	struct work work = { .opcode = IBV_WR_SEND, .to = 1, .length = 2 * HOST_MTU };

	(void)state;
	client->engine.port_mtu = 2 * HOST_MTU;
	host_post_recv(server, 1, 0, 2 * HOST_MTU);
	assert_int_equal(status_of(work), IBV_WC_REM_INV_REQ_ERR);
	assert_null(network->last_request);
	work.length = HOST_MTU;
	assert_int_equal(status_of(work), IBV_WC_SUCCESS);
}

static int daemon_error;

static int ask_in_vain(struct engine *engine, const union ibv_gid *gid, uint32_t qpn)
{
	(void)engine;
	(void)gid;
	(void)qpn;
	return daemon_error;
}

static void unanswered_route_is_a_timeout(void **state)
{
	const struct work work = { .opcode = IBV_WR_SEND, .to = 0, .qpn = VACANT_QPN };

	(void)state;
	sender->hooks.ask_route = ask_in_vain;
	for (int gone = 0; gone <= 1; gone++) {
		daemon_error = gone ? -EPIPE : 0;
		node_post(sender, work);
		network_run_for(network, 6 * NSEC_PER_SEC);
		assert_int_equal(next_status(), IBV_WC_RESP_TIMEOUT_ERR);
	}
}

static void dropped_reject_is_asked_for_again(void **state)
{
	uint64_t start = virtual_now;

	(void)state;
	network->nodes[1].dead_paths = UINT32_MAX;
	node_post(sender, (struct work){ .opcode = IBV_WR_SEND, .to = 1, .qpn = VACANT_QPN });
	network_run_for(network, NSEC_PER_MSEC);
	network->nodes[1].dead_paths = 0;
	assert_int_equal(next_status(), IBV_WC_REM_INV_RD_REQ_ERR);
	assert_true(virtual_now - start < 200 * NSEC_PER_MSEC);
	assert_int_equal(sender->silent_peers, 0);
}

static void post_a_burst(void)
{
	for (uint32_t i = 0; i < 3; i++) {
		host_post_recv(server, i, 0, 8);
		node_post(sender, plain_send);
	}
	node_post(sender, (struct work){ .opcode = IBV_WR_RDMA_WRITE, .to = 1, .length = 9000 });
	host_post_recv(server, 3, 0, 8);
}

static void assert_burst_arrives_once(void)
{
	for (uint32_t i = 0; i < 4; i++)
		assert_int_equal(next_status(), IBV_WC_SUCCESS);
	network_run_for(network, NSEC_PER_SEC);
	assert_int_equal(cq_pending(&server->recv_cq), 3);
}

static void stale_route_is_asked_for_again(void **state)
{
	(void)state;
	assert_sends_work();
	/* The number is unknown at the end of the link, until the daemon is asked again. */
	post_a_burst();
	idmap_remove(&server->engine.qps, node_qpn(1));
	for (int step = 0; !sender->question_count; step++) {
		assert_true(step < 100);
		network_step(network);
	}
	assert_int_equal(idmap_add(&server->engine.qps, node_qpn(1), &server->qp), 0);
	assert_burst_arrives_once();
}

static void next_owner_of_a_number_gets_later_sends(void **state)
{
	(void)state;
	assert_sends_work();
	network_run_for(network, NSEC_PER_SEC);
	replace_server_qp();
	network_run_for(network, NSEC_PER_SEC);
	network->duplication = 500;
	post_a_burst();
	assert_burst_arrives_once();
}

static void forgotten_stream_takes_nothing_twice(void **state)
{
	(void)state;
	network_run_for(network, NSEC_PER_SEC);
	lose_an_ack();
	srd_streams_free(server->qp.srd);
	network_step(network);
	assert_not_taken_again(IBV_WC_REM_OP_ERR);
}

static void send_older_than_the_next_owner_fails(void **state)
{
	(void)state;
	assert_sends_work();
	network_run_for(network, NSEC_PER_SEC);
	network->nodes[1].dead_paths = UINT32_MAX;
	host_post_recv(server, 1, 0, 8);
	node_post(sender, plain_send);
	network_await(network, &server->recv_cq);
	replace_server_qp();
	network_run_for(network, 100 * NSEC_PER_MSEC);
	assert_not_taken_again(IBV_WC_REM_OP_ERR);
}

static void damage(struct parcel *parcel)
{
	uint64_t *seed = &network->seed;
	struct packet *packet = &parcel->packet;

	switch (random_below(seed, 16)) {
	case 0:
		packet->opcode = SERVICE_SRD + random_below(seed, 63);
		break;
	case 1:
		packet->length = random_below(seed, packet->length + 1);
		break;
	case 2:
		packet->psn += random_below(seed, 4 * (uint64_t)SRD_SPAN) - 2 * SRD_SPAN;
		break;
	case 3:
	case 4:
		if (packet->length)
			random_fill(seed,
				    parcel->payload + random_below(seed, MIN(packet->length, 64U)),
				    1);
		break;
	default:
		break;
	}
}

/* Whatever comes, each request completes once, and nothing outside the region is touched. */
static void damaged_packets_do_no_harm(void **state)
{
	(void)state;
	host_modify(client, (struct ibv_qp_attr){ .rnr_retry = 1 }, IBV_QP_RNR_RETRY);
	for (int round = 0; round < 150; round++) {
		for (uint32_t i = 0; i < 8; i++)
			node_post(sender,
				  (struct work){ .id = i,
						 .opcode = i % (IBV_WR_RDMA_READ + 1),
						 .to = 1,
						 .length = random_below(&network->seed, 600),
						 .remote_offset = HOST_MEMORY - 600 });
		for (int step = 0; step < 40; step++) {
			struct parcel *parcel;

			TAILQ_FOREACH(parcel, &network->slots[network->slot % NETWORK_SLOTS], entry)
				damage(parcel);
			network_step(network);
		}
		for (uint32_t left = 0xff; left;) {
			uint32_t bit = 1U << network_await(network, &client->send_cq).wr_id;

			assert_true(left & bit);
			left &= ~bit;
		}
	}
	assert_true(server->counters[COUNTER_DROP_MALFORMED] > 10);
	assert_true(client->counters[COUNTER_DROP_MALFORMED] > 10);
	node_restart(sender);
	assert_sends_work();
}

static void header_is_as_documented(void **state)
{
	const struct srd_header header = { 0x020304,   1,	   5,	       6,
					   7,	       8,	   0x090a0b0c, 0x0d0e0f10,
					   0x11121314, 0x15161718, 0x191a1b1c, 0x1d1e1f2021222324,
					   0x25262728, 0x292a2b2c, 0x2d2e2f30 };
	char bytes[SRD_HEADER_MAX];

	(void)state;
	srd_header_write(bytes, SRD_WRITE, &header);
	for (int i = 0; i < SRD_HEADER_MAX; i++)
		assert_int_equal(bytes[i], i + 1);
}

#define WIRE(test)                                                                                 \
	{                                                                                          \
#test " on a wire", test, on_wire, tear_down, NULL                                 \
	}
#define LOCAL(test)                                                                                \
	{                                                                                          \
#test " locally", test, on_local_link, tear_down, NULL                             \
	}
#define BOTH(test) WIRE(test), LOCAL(test)

int main(void)
{
	const struct CMUnitTest tests[] = {
		BOTH(each_failure_has_its_status),
		BOTH(bad_receive_fails_both_ends),
		BOTH(rnr_retries_are_counted),
		BOTH(stuck_send_holds_nothing_up),
		WIRE(refusal_outlasts_a_duplicate),
		WIRE(reset_forgets_no_verdict),
		WIRE(next_owner_of_a_number_refuses_old_streams),
		WIRE(last_ack_is_repeated_on_destroy),
		WIRE(reclaimed_stream_takes_no_duplicate),
		WIRE(silent_peer_fails_alone),
		LOCAL(stopped_local_peer_is_waited_for),
		LOCAL(lost_link_fails_its_sends),
		LOCAL(read_waits_for_room),
		BOTH(destroyed_handle_fails_its_sends),
		BOTH(drain_then_flush),
		LOCAL(posting_has_rules),
		BOTH(full_cq_fails_the_qp),
		BOTH(table_shows_the_latest_peers),
		WIRE(opens_alone_displace_no_stream),
		LOCAL(old_local_streams_make_way),
		WIRE(one_host_cannot_take_all_streams),
		WIRE(send_above_the_peers_mtu_fails_at_once),
		LOCAL(unanswered_route_is_a_timeout),
		LOCAL(dropped_reject_is_asked_for_again),
		LOCAL(stale_route_is_asked_for_again),
		WIRE(next_owner_of_a_number_gets_later_sends),
		WIRE(forgotten_stream_takes_nothing_twice),
		WIRE(send_older_than_the_next_owner_fails),
		BOTH(damaged_packets_do_no_harm),
		cmocka_unit_test(header_is_as_documented),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
