/* Requests, completions and events. */
#include "tests/system/rig/rig.h"

#include <inttypes.h>
#include <sched.h>

struct ibv_sge sge_at(const struct endpoint *endpoint, size_t offset, size_t length)
{
	return (struct ibv_sge){
		.addr = (uintptr_t)endpoint->buffer + offset,
		.length = length,
		.lkey = endpoint->mr->lkey,
	};
}

void prepare(struct request *request, const struct endpoint *from, enum ibv_wr_opcode opcode,
	     uint64_t wr_id, size_t offset, size_t length)
{
	request->sge = sge_at(from, offset, length);
	request->wr = (struct ibv_send_wr){
		.wr_id = wr_id,
		.sg_list = &request->sge,
		.num_sge = length > 0,
		.opcode = opcode,
		.send_flags = IBV_SEND_SIGNALED,
	};
	if (from->qp->qp_type == IBV_QPT_UD) {
		request->wr.wr.ud.ah = from->ah;
		request->wr.wr.ud.remote_qpn = from->peer.qpn;
		request->wr.wr.ud.remote_qkey = QKEY;
	} else {
		request->wr.wr.rdma.remote_addr = from->peer.buffer + offset;
		request->wr.wr.rdma.rkey = from->peer.rkey;
	}
}

int try_post(const struct endpoint *from, struct request *request)
{
	struct ibv_send_wr *bad = NULL;
	int error = ibv_post_send(from->qp, &request->wr, &bad);

	if (error)
		assert_ptr_equal(bad, &request->wr);
	return error;
}

int try_post_recv(const struct endpoint *at, uint64_t wr_id, struct ibv_sge *sges, int count)
{
	struct ibv_recv_wr wr = { .wr_id = wr_id, .sg_list = sges, .num_sge = count }, *bad = NULL;
	int error = ibv_post_recv(at->qp, &wr, &bad);

	if (error)
		assert_ptr_equal(bad, &wr);
	return error;
}

void submit(const struct endpoint *from, struct request *request)
{
	assert_int_equal(try_post(from, request), 0);
}

void post(const struct endpoint *from, enum ibv_wr_opcode opcode, uint64_t wr_id, size_t offset,
	  size_t length)
{
	struct request request;

	prepare(&request, from, opcode, wr_id, offset, length);
	submit(from, &request);
}

void post_recv(const struct endpoint *at, uint64_t wr_id, size_t offset, size_t length)
{
	struct ibv_sge sge = sge_at(at, offset, length);

	assert_int_equal(try_post_recv(at, wr_id, &sge, length > 0), 0);
}

static bool poll_within(struct ibv_cq *cq, int ms, struct ibv_wc *ret_wc)
{
	const int64_t deadline = now_ms() + ms;
	int count;

	while ((count = ibv_poll_cq(cq, 1, ret_wc)) == 0 && now_ms() < deadline)
		sched_yield();
	assert_in_range(count, 0, 1);
	return count == 1;
}

struct ibv_wc next_completion(struct ibv_cq *cq)
{
	struct ibv_wc wc = { 0 };

	assert_true(poll_within(cq, PATIENCE_MS, &wc));
	return wc;
}

struct ibv_wc check_completion(struct ibv_cq *cq, uint64_t wr_id, enum ibv_wc_status status,
			       const char *file, int line)
{
	struct ibv_wc wc = { 0 };

	if (!poll_within(cq, PATIENCE_MS, &wc)) {
		print_error("request %" PRIu64 " never completed\n", wr_id);
		_fail(file, line);
	} else if (wc.wr_id != wr_id || wc.status != status) {
		print_error("expected %" PRIu64 " with \"%s\"; got %" PRIu64 " with \"%s\"\n",
			    wr_id, ibv_wc_status_str(status), wc.wr_id,
			    ibv_wc_status_str(wc.status));
		_fail(file, line);
	}
	return wc;
}

void check_no_completion(struct ibv_cq *cq, const char *file, int line)
{
	struct ibv_wc wc;

	if (poll_within(cq, QUIET_MS, &wc)) {
		print_error("expected nothing; got %" PRIu64 " with \"%s\"\n", wc.wr_id,
			    ibv_wc_status_str(wc.status));
		_fail(file, line);
	}
}

struct ibv_async_event expect_event(const struct node *node, enum ibv_event_type type)
{
	struct ibv_async_event event;

	if (!readable_within(node->context->async_fd, PATIENCE_MS))
		fail_msg("the event \"%s\" never came", ibv_event_type_str(type));
	assert_int_equal(ibv_get_async_event(node->context, &event), 0);
	ibv_ack_async_event(&event);
	assert_string_equal(ibv_event_type_str(event.event_type), ibv_event_type_str(type));
	return event;
}

struct ibv_cq *next_cq_event(struct ibv_comp_channel *channel)
{
	struct ibv_cq *cq;
	void *context;

	assert_true(readable_within(channel->fd, PATIENCE_MS));
	assert_int_equal(ibv_get_cq_event(channel, &cq, &context), 0);
	ibv_ack_cq_events(cq, 1);
	assert_ptr_equal(context, cq->cq_context);
	return cq;
}

void assert_delivers(const struct endpoint *from, const struct endpoint *to)
{
	enum {
		WR_ID = 777,
		LENGTH = 300,
		SEED = 777
	};
	const size_t header = to->qp->qp_type == IBV_QPT_UD ? GRH_SIZE : 0;

	fill(from->buffer, LENGTH, SEED);
	blank(to->buffer, header + LENGTH);
	post_recv(to, WR_ID, 0, header + LENGTH);
	post(from, IBV_WR_SEND, WR_ID, 0, LENGTH);
	assert_int_equal(expect_success(to->recv_cq, WR_ID).byte_len, header + LENGTH);
	expect_success(from->send_cq, WR_ID);
	assert_filled(to->buffer + header, LENGTH, SEED);
}
