#include "tests/unit/srd_network.h"

#include <stdlib.h>

#include "client/engine/route.h"

enum {
	BUNDLE_PACKETS = 64,
	LOCAL_SEGMENT = 4096,
};

union ibv_gid node_gid(uint32_t index)
{
	return (union ibv_gid){ .raw = { 0xfd, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14,
					 index } };
}

uint32_t node_qpn(uint32_t index)
{
	return HOST_QPN + index;
}

static struct node *node_of(const struct engine *engine)
{
	return container_of(engine->hooks, struct node, hooks);
}

static int ask_route(struct engine *engine, const union ibv_gid *gid, uint32_t qpn)
{
	struct node *node = node_of(engine);

	node->questions[node->question_count++] = (struct srd_question){ *gid, qpn };
	return 0;
}

static void count_silence(struct engine *engine, uint32_t qpn, const union ibv_gid *peer_gid,
			  uint32_t peer_qpn)
{
	(void)peer_gid;
	assert_int_not_equal(qpn, peer_qpn);
	node_of(engine)->silent_peers++;
}

void node_restart(struct node *node)
{
	struct qp *qp = &node->host->qp;

	qp_modify(qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RESET }, IBV_QP_STATE,
		  qp->generation + 1, NULL);
	host_modify(node->host,
		    (struct ibv_qp_attr){
			    .qp_state = IBV_QPS_RTS, .qkey = NODE_QKEY, .sq_psn = PSN_MASK - 100 },
		    IBV_QP_STATE | IBV_QP_QKEY | IBV_QP_SQ_PSN);
}

static void init_node(struct node *node, uint32_t index, bool wire)
{
	struct host *host = host_create_as(IBV_QPT_DRIVER, false);

	node->host = host;
	node->hooks = *host->engine.hooks;
	node->hooks.ask_route = ask_route;
	node->hooks.peer_silent = count_silence;
	host->engine.hooks = &node->hooks;
	host->engine.gids[0] = node_gid(index);
	TAILQ_INIT(&node->backlog);
	qp_detach(&host->qp);
	host->qp.verbs.qp_num = node_qpn(index);
	assert_int_equal(qp_attach(&host->qp), 0);
	host_attach_link(host, wire ? 0 : LOCAL_SEGMENT);
	node->link = TAILQ_FIRST(&host->engine.polled);
	node->link->window_bytes = wire ? NETWORK_WINDOW : 0;
	node->link->path_count = wire ? SRD_PATHS_MAX : 1;
	for (uint32_t to = 0; to < NODES_MAX; to++) {
		node->ahs[to] = (struct ah){ .verbs.handle = to, .address.dgid = node_gid(to) };
		assert_int_equal(srd_add_ah(&host->engine, &node->ahs[to]), 0);
	}
	node_restart(node);
}

struct network *network_create(uint32_t node_count, bool wire)
{
	struct network *network = calloc(1, sizeof(*network));

	if (!network)
		abort();
	network->seed = 1;
	network->delay = 30 * NSEC_PER_USEC;
	network->late_by = 100 * NSEC_PER_USEC;
	network->packet_time = 500;
	network->node_count = node_count;
	for (uint32_t i = 0; i < NETWORK_SLOTS; i++)
		TAILQ_INIT(&network->slots[i]);
	for (uint32_t i = 0; i < node_count; i++)
		init_node(&network->nodes[i], i, wire);
	return network;
}

static void free_parcels(struct parcels *parcels)
{
	struct parcel *next;

	for (struct parcel *parcel = TAILQ_FIRST(parcels); parcel; parcel = next) {
		next = TAILQ_NEXT(parcel, entry);
		free(parcel);
	}
}

void network_destroy(struct network *network)
{
	for (uint32_t i = 0; i < network->node_count; i++) {
		assert_guards_intact(network->nodes[i].host);
		host_destroy(network->nodes[i].host);
		free_parcels(&network->nodes[i].backlog);
	}
	for (uint32_t i = 0; i < NETWORK_SLOTS; i++)
		free_parcels(&network->slots[i]);
	free(network->last_request);
	free(network);
}

static bool happens(struct network *network, uint32_t per_thousand)
{
	return per_thousand && random_below(&network->seed, 1000) < per_thousand;
}

static struct parcel *wrap(struct node *to, const struct packet *packet, const char *payload)
{
	struct parcel *parcel = malloc(sizeof(*parcel) + packet->length);

	if (!parcel)
		abort();
	parcel->to = to;
	parcel->packet = *packet;
	memcpy(parcel->payload, payload, packet->length);
	return parcel;
}

static void schedule(struct network *network, struct parcel *parcel, uint64_t arrival)
{
	uint64_t steps = (arrival - virtual_now) / NETWORK_STEP + 1;
	struct parcels *slot = &network->slots[(network->slot + steps) % NETWORK_SLOTS];

	assert_true(steps < NETWORK_SLOTS);
	TAILQ_INSERT_TAIL(slot, parcel, entry);
}

/* False if the queue is full. */
static bool forward(struct network *network, struct packet *packet, const char *payload)
{
	uint32_t index = packet->qpn - node_qpn(0);
	struct node *to = &network->nodes[index < network->node_count ? index : 1];
	uint64_t start = MAX(to->busy_until, virtual_now);
	uint64_t queued = (start - virtual_now) / network->packet_time;
	uint64_t arrival;

	if (network->drop_at && queued >= network->drop_at) {
		network->overflows++;
		return false;
	}
	if (network->mark_at && queued >= network->mark_at)
		packet->flags |= PACKET_CONGESTED;
	network->longest_queue = MAX(network->longest_queue, queued);
	to->busy_until = start + network->packet_time;
	arrival = to->busy_until + network->delay + packet->path % SRD_PATHS_MAX * network->skew;
	if (happens(network, network->duplication))
		schedule(network, wrap(to, packet, payload),
			 arrival + random_below(&network->seed, 10 * network->late_by));
	if (happens(network, network->lateness))
		arrival += random_below(&network->seed, network->late_by);
	schedule(network, wrap(to, packet, payload), arrival);
	if (srd_is_request(packet->opcode) && packet->opcode != SRD_OPEN) {
		free(network->last_request);
		network->last_request = wrap(to, packet, payload);
	}
	return true;
}

static void collect(struct network *network, struct node *node)
{
	static char payload[LINK_SEGMENT_MAX];
	struct packet first = { 0 };
	struct packet packet;
	uint32_t bundled = 0;
	bool doomed = false;

	while (!node->unread && host_capture(node->host, &packet, payload)) {
		uint32_t path = packet.path % SRD_PATHS_MAX;

		if (packet.path != first.path || packet.qpn != first.qpn ||
		    packet.length != first.length || ++bundled == BUNDLE_PACKETS) {
			first = packet;
			bundled = 0;
			doomed = happens(network, network->bundle_loss);
			network->bundles += packet.opcode != SRD_ACK;
		}
		node->sent_on[path]++;
		if (doomed || node->dead_paths & 1U << path || happens(network, network->loss) ||
		    !forward(network, &packet, payload))
			network->lost += packet.opcode != SRD_ACK;
	}
}

static void run_node(struct node *node)
{
	struct parcel *parcel = TAILQ_FIRST(&node->backlog);

	while (parcel && host_inject(node->host, &parcel->packet, parcel->payload)) {
		struct parcel *next = TAILQ_NEXT(parcel, entry);

		TAILQ_REMOVE(&node->backlog, parcel, entry);
		free(parcel);
		parcel = next;
	}
	while (node->question_count) {
		struct srd_question question = node->questions[--node->question_count];

		route_learn(&node->host->engine, &question.gid, question.qpn,
			    question.qpn == UNROUTED_QPN ? NULL : &node->link->id);
	}
	host_run(node->host);
}

void network_step(struct network *network)
{
	struct parcels *slot = &network->slots[network->slot % NETWORK_SLOTS];
	/* No node is always first in a queue. */
	uint32_t first = random_below(&network->seed, network->node_count);
	struct parcel *parcel;

	while ((parcel = TAILQ_FIRST(slot))) {
		TAILQ_REMOVE(slot, parcel, entry);
		TAILQ_INSERT_TAIL(&parcel->to->backlog, parcel, entry);
	}
	for (uint32_t turn = 0; turn < network->node_count; turn++) {
		struct node *node = &network->nodes[(first + turn) % network->node_count];

		if (node->stopped)
			continue;
		run_node(node);
		collect(network, node);
	}
	network->slot++;
	virtual_now += NETWORK_STEP;
}

/* The time until a timer runs out, or 0 if a packet is on its way. */
static uint64_t quiet_time(const struct network *network)
{
	uint64_t next = TIMER_NEVER;

	for (uint32_t i = 0; i < network->node_count; i++) {
		const struct node *node = &network->nodes[i];

		if (node->question_count ||
		    node->busy_until + network->delay + NSEC_PER_MSEC > virtual_now)
			return 0;
		if (!node->stopped)
			next = MIN(next, timers_next(&node->host->engine.timers));
	}
	return next - MIN(next, virtual_now);
}

static void stride(struct network *network, uint64_t end)
{
	network_step(network);
	virtual_now += MIN(quiet_time(network), end - MIN(end, virtual_now));
}

void network_run_for(struct network *network, uint64_t time)
{
	for (uint64_t end = virtual_now + time; virtual_now < end;)
		stride(network, end);
}

struct cq_entry network_await(struct network *network, struct cq *cq)
{
	for (uint64_t end = virtual_now + 5 * NSEC_PER_SEC; !cq_pending(cq);) {
		assert_true(virtual_now < end);
		network_step(network);
		if (!cq_pending(cq))
			virtual_now += MIN(quiet_time(network), NSEC_PER_SEC);
	}
	return *cq_take(cq);
}

const struct srd_peer_table *node_table(const struct node *node)
{
	const struct qp *qp = &node->host->qp;

	return (const void *)((const char *)qp->header + srd_table_offset(&qp->layout));
}

void node_post(struct node *node, struct work work)
{
	const struct wqe_head head = { work.id, work.opcode, IBV_SEND_SIGNALED, work.immediate };
	const struct ibv_sge sge = { work.offset, work.length, work.lkey ? work.lkey : HOST_KEY };
	struct qp *qp = &node->host->qp;
	struct send_wqe *wqe = NULL;

	if (wqe_begin(qp, 0, &head, &wqe, NULL))
		abort();
	wqe->remote.address = work.remote_offset;
	wqe->remote.key = work.rkey ? work.rkey : HOST_KEY;
	assert_int_equal(wqe_set_sges(qp, wqe, &sge, 1, NULL), 0);
	assert_int_equal(wqe_set_destination(qp, wqe, &node->ahs[work.to].verbs,
					     work.qpn ? work.qpn : node_qpn(work.to),
					     work.qkey ? work.qkey : NODE_QKEY, NULL),
			 0);
	assert_int_equal(qp_publish_sends(qp, 1, NULL), 0);
}
