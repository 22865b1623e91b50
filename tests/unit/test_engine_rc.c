/* RC's recovery, between two engines, through a link that drops, duplicates and reorders. */
#include "tests/unit/engine_fixture.h"

enum {
	/* Each request in flight has this much of both memories to itself. */
	CELL = 4096,
	/* Receives are a cell each too, after those. */
	RECEIVES = HOST_DEPTH * CELL,
	REQUESTS = 1500,
	HELD_MAX = 8,
	STEP_NS = 50000,
	STEPS_MAX = 2000000,
};

/* Chances, in percent. */
struct weather {
	uint32_t drop;
	uint32_t duplicate;
	uint32_t delay;
};

struct flight {
	struct packet packet;
	char payload[CELL];
};

struct direction {
	struct host *from;
	struct host *to;
	struct flight held[HELD_MAX];
	uint32_t held_count;
};

struct model {
	struct host *client;
	struct host *server;
	struct direction directions[2];
	struct weather weather;
	uint64_t seed;

	struct operation {
		enum ibv_wr_opcode opcode;
		uint32_t length;
		char bytes[CELL];
	} operations[HOST_DEPTH];
	uint32_t posted;
	uint32_t completed;
	/* The receives posted and completed, and the request after the last that took one. */
	uint32_t receives_posted;
	uint32_t received;
	uint32_t next_receiver;
};

static bool chance(struct model *model, uint32_t percent)
{
	return random_below(&model->seed, 100) < percent;
}

static void carry(struct model *model, struct direction *direction)
{
	struct flight flight;

	while (host_capture(direction->from, &flight.packet, flight.payload)) {
		bool late = chance(model, model->weather.delay);

		if (chance(model, model->weather.drop))
			continue;
		if (direction->held_count < HELD_MAX &&
		    (late || chance(model, model->weather.duplicate)))
			direction->held[direction->held_count++] = flight;
		if (!late)
			(void)host_inject(direction->to, &flight.packet, flight.payload);
	}
	while (direction->held_count && chance(model, 30)) {
		struct flight *held =
			&direction->held[random_below(&model->seed, direction->held_count)];

		(void)host_inject(direction->to, &held->packet, held->payload);
		*held = direction->held[--direction->held_count];
	}
}

static uint32_t cell_of(uint32_t count)
{
	return count % HOST_DEPTH * CELL;
}

static bool takes_receive(const struct operation *operation)
{
	return operation->opcode != IBV_WR_RDMA_WRITE && operation->opcode != IBV_WR_RDMA_READ;
}

static void post_next(struct model *model)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE,
						      IBV_WR_RDMA_WRITE_WITH_IMM,
						      IBV_WR_RDMA_READ };
	struct operation *operation = &model->operations[model->posted % HOST_DEPTH];
	uint32_t cell = cell_of(model->posted);
	struct ibv_send_wr wr = {
		.wr_id = model->posted,
		.opcode = opcodes[random_below(&model->seed, ARRAY_SIZE(opcodes))],
		.send_flags = chance(model, 10) ? IBV_SEND_FENCE : 0,
		.imm_data = model->posted,
		.wr.rdma = { cell, HOST_KEY },
	};
	struct host *source = wr.opcode == IBV_WR_RDMA_READ ? model->server : model->client;

	operation->opcode = wr.opcode;
	operation->length = chance(model, 25) ? random_below(&model->seed, 5) * HOST_MTU
					      : random_below(&model->seed, CELL);
	random_fill(&model->seed, operation->bytes, operation->length);
	memcpy(source->memory + cell, operation->bytes, operation->length);
	host_post_send(model->client, wr, cell, operation->length);
	model->posted++;
}

static void check_receives(struct model *model)
{
	const struct cq_entry *entry;

	while ((entry = cq_take(&model->server->recv_cq))) {
		const struct operation *operation;
		uint32_t count = MAX(model->next_receiver, model->completed);
		uint32_t cell;

		while (count < model->posted &&
		       !takes_receive(&model->operations[count % HOST_DEPTH]))
			count++;
		operation = &model->operations[count % HOST_DEPTH];
		cell = operation->opcode == IBV_WR_SEND_WITH_IMM
			       ? RECEIVES + cell_of(model->received)
			       : cell_of(count);
		assert_int_equal(entry->status, IBV_WC_SUCCESS);
		assert_int_equal(entry->wr_id, model->received++);
		assert_int_equal(entry->immediate, count);
		assert_int_equal(entry->byte_len, operation->length);
		assert_memory_equal(model->server->memory + cell, operation->bytes,
				    operation->length);
		model->next_receiver = count + 1;
	}
}

static void check_completions(struct model *model)
{
	const struct cq_entry *entry;

	while ((entry = cq_take(&model->client->send_cq))) {
		const struct operation *operation =
			&model->operations[model->completed % HOST_DEPTH];
		const struct host *target =
			operation->opcode == IBV_WR_RDMA_READ ? model->client : model->server;

		assert_int_equal(entry->status, IBV_WC_SUCCESS);
		assert_int_equal(entry->wr_id, model->completed);
		if (takes_receive(operation))
			assert_true(model->next_receiver > model->completed);
		else
			assert_memory_equal(target->memory + cell_of(model->completed),
					    operation->bytes, operation->length);
		model->completed++;
	}
}

static void step(struct model *model)
{
	while (model->posted < MIN(model->completed + HOST_DEPTH, (uint32_t)REQUESTS) &&
	       chance(model, 70))
		post_next(model);
	/* Sparingly, so that there are RNR NAKs too. */
	while (model->receives_posted < model->received + HOST_DEPTH && chance(model, 20)) {
		host_post_recv(model->server, model->receives_posted,
			       RECEIVES + cell_of(model->receives_posted), CELL);
		model->receives_posted++;
	}
	for (int side = 0; side < 2; side++) {
		carry(model, &model->directions[side]);
		host_run(model->directions[side].to);
	}
	check_receives(model);
	check_completions(model);
	virtual_now += STEP_NS;
}

static void run_model(struct weather weather, uint32_t segment, uint64_t seed)
{
	static struct model model;
	struct host *hosts[2] = { host_create(), host_create() };
	const uint64_t *served = hosts[1]->counters;

	model = (struct model){
		.client = hosts[0], .server = hosts[1], .weather = weather, .seed = seed
	};
	for (int side = 0; side < 2; side++) {
		model.directions[side].from = hosts[side];
		model.directions[side].to = hosts[!side];
		host_attach_link(hosts[side], segment);
		/* So that the PSNs wrap on the way. */
		host_connect(hosts[side], PSN_MASK - 2000);
	}
	for (int i = 0; i < STEPS_MAX && model.completed < REQUESTS; i++)
		step(&model);

	assert_int_equal(model.completed, REQUESTS);
	assert_int_equal(served[COUNTER_RX_WRITE_REQUESTS] + served[COUNTER_RX_READ_REQUESTS] +
				 hosts[0]->counters[COUNTER_RDMA_SENDS],
			 REQUESTS);
	assert_int_equal(hosts[1]->qp.header->msn, REQUESTS);
	assert_true(served[COUNTER_SEND_RNR_ERR] > 0);
	assert_int_equal(served[COUNTER_DUPLICATE_REQUEST] > 0,
			 weather.drop || weather.duplicate || weather.delay);
	for (int side = 0; side < 2; side++) {
		assert_guards_intact(hosts[side]);
		host_destroy(hosts[side]);
	}
}

static void run_models(struct weather weather)
{
	for (uint64_t seed = 1; seed <= 3; seed++) {
		run_model(weather, HOST_MTU, seed);
		run_model(weather, 4 * HOST_MTU, seed);
	}
}

static void each_request_takes_effect_once_on_a_clean_link(void **state)
{
	(void)state;
	run_models((struct weather){ 0 });
}

static void each_request_takes_effect_once_despite_loss(void **state)
{
	(void)state;
	run_models((struct weather){ .drop = 5 });
}

static void each_request_takes_effect_once_despite_duplicates_and_delays(void **state)
{
	(void)state;
	run_models((struct weather){ .duplicate = 10, .delay = 5 });
}

static void each_request_takes_effect_once_despite_everything(void **state)
{
	(void)state;
	run_models((struct weather){ .drop = 3, .duplicate = 5, .delay = 3 });
}

static const struct cq_entry *completion_within(struct host *host, uint64_t time)
{
	const struct cq_entry *entry = NULL;

	for (uint64_t end = virtual_now + time; !entry && virtual_now < end;
	     virtual_now += NSEC_PER_MSEC) {
		host_run(host);
		entry = cq_take(&host->send_cq);
	}
	return entry;
}

static enum ibv_wc_status status_within(struct host *host, uint64_t time)
{
	const struct cq_entry *entry = completion_within(host, time);

	return entry ? entry->status : IBV_WC_GENERAL_ERR;
}

static void a_link_whose_memory_never_comes_fails_its_sends(void **state)
{
	struct host *host = host_create();

	(void)state;
	host_connect(host, 0);
	host_post_send(host, (struct ibv_send_wr){ .opcode = IBV_WR_SEND }, 0, 8);
	assert_null(completion_within(host, 4 * NSEC_PER_SEC));
	assert_int_equal(status_within(host, 2 * NSEC_PER_SEC), IBV_WC_RETRY_EXC_ERR);
	host_destroy(host);
}

static void a_silent_peer_gets_one_sending_for_each_retry(void **state)
{
	struct host *host = host_create();
	struct flight flight;

	(void)state;
	host_attach_link(host, HOST_MTU);
	host_connect(host, 5);
	host_post_send(host, (struct ibv_send_wr){ .opcode = IBV_WR_SEND }, 0, 8);
	for (int sending = 0; sending <= host->qp.attr.retry_cnt; sending++) {
		/* Time does not count while the packet is unread. */
		assert_null(completion_within(host, NSEC_PER_SEC));
		assert_true(host_capture(host, &flight.packet, flight.payload));
		assert_int_equal(flight.packet.psn, 5);
		assert_false(host_capture(host, &flight.packet, flight.payload));
	}
	assert_int_equal(status_within(host, NSEC_PER_SEC), IBV_WC_RETRY_EXC_ERR);
	host_destroy(host);
}

/* Near enough to a good packet that it gets past the first checks. */
static struct packet nonsense(const struct host *host, uint64_t *seed)
{
	struct packet packet = {
		.opcode = random_below(seed, 8) ? random_below(seed, OP_ACKNOWLEDGE + 1)
						: random_below(seed, 256),
		.flags = random_below(seed, 8),
		.syndrome = random_below(seed, 2) ? SYNDROME_ACK : random_below(seed, 256),
		.mtu_order = random_below(seed, 8) ? host->qp.mtu_order : random_below(seed, 256),
		.qpn = HOST_QPN,
		.length = random_below(seed, 2) ? random_below(seed, 4) * HOST_MTU
						: random_below(seed, CELL),
		.remote = { HOST_MEMORY - (uint64_t)random_below(seed, 2 * (uint64_t)CELL),
			    HOST_KEY, 0 },
	};
	bool response = operation_table[packet.opcode & OP_MASK].traits & TRAIT_RESPONSE;

	packet.psn = response ? host->qp.requester.unacked_psn : host->qp.header->rq_psn;
	packet.psn =
		(packet.psn + (random_below(seed, 3) ? 0 : random_below(seed, 40) - 20)) & PSN_MASK;
	packet.remote.length = random_below(seed, 2)
				       ? packet.length
				       : random_below(seed, UINT64_C(1) << random_below(seed, 33));
	return packet;
}

static void no_packet_reaches_beyond_the_registered_memory(void **state)
{
	struct host *host = host_create();
	struct flight flight;
	uint64_t seed = 9;

	(void)state;
	host_attach_link(host, HOST_MTU);
	for (int i = 0; i < 40000; i++) {
		if (host->qp.state != IBV_QPS_RTS) {
			host_connect(host, random_below(&seed, PSN_MASK));
			host_post_recv(host, 0, HOST_MEMORY - 1000, 1000);
			host_post_send(host, (struct ibv_send_wr){ .opcode = IBV_WR_RDMA_READ },
				       HOST_MEMORY - 2 * HOST_MTU, 2 * HOST_MTU);
			host_post_send(host, (struct ibv_send_wr){ .opcode = IBV_WR_SEND }, 0, 600);
		}
		flight.packet = nonsense(host, &seed);
		memset(flight.payload, 0xee, sizeof(flight.payload));
		assert_true(host_inject(host, &flight.packet, flight.payload));
		host_run(host);
		while (host_capture(host, &flight.packet, flight.payload))
			;
	}
	assert_guards_intact(host);
	assert_true(host->counters[COUNTER_RX_WRITE_REQUESTS] > 100);
	assert_true(host->counters[COUNTER_RESP_REMOTE_ACCESS_ERRORS] > 100);
	host_destroy(host);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_request_takes_effect_once_on_a_clean_link),
		cmocka_unit_test(each_request_takes_effect_once_despite_loss),
		cmocka_unit_test(each_request_takes_effect_once_despite_duplicates_and_delays),
		cmocka_unit_test(each_request_takes_effect_once_despite_everything),
		cmocka_unit_test(a_link_whose_memory_never_comes_fails_its_sends),
		cmocka_unit_test(a_silent_peer_gets_one_sending_for_each_retry),
		cmocka_unit_test(no_packet_reaches_beyond_the_registered_memory),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
