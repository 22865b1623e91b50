/* Every operation of every connected transport, between two engines, through a lossy link. */
#include "tests/unit/lossy_link.h"

enum {
	/* Each request in flight has this much of both memories to itself. */
	CELL = FLIGHT_PAYLOAD_MAX,
	/* Receives are a cell each too, after those. */
	RECEIVES = HOST_DEPTH * CELL,
	/* All atomics work on this word of the server, so each result proves the order of the rest.
	 */
	WORD = RECEIVES - ATOMIC_SIZE,
	LENGTH_MAX = CELL - ATOMIC_SIZE,
	REQUESTS = 1500,
	STEPS_MAX = 2000000,
	WINDOW_BYTES = 64 << 10,
};

struct operation {
	unsigned int opcode;
	uint32_t length;
	/* As its receive is to report it. */
	uint32_t immediate;
	/* What is to arrive, at whichever end. */
	char bytes[CELL];
};

struct model {
	struct lossy_link link;
	struct host *client;
	struct host *server;

	struct operation operations[HOST_DEPTH];
	uint32_t posted;
	uint32_t completed;
	/* The receives posted and completed, and the request after the last that took one. */
	uint32_t receives_posted;
	uint32_t received;
	uint32_t next_receiver;

	/* As they will be once all that is posted has taken effect. */
	uint64_t word;
	struct ibv_mw window;
	uint32_t counts[REQUEST_OPCODES];
	uint32_t drains;
};

static uint32_t cell_of(uint32_t count)
{
	return count % HOST_DEPTH * CELL;
}

static bool takes_receive(const struct operation *operation)
{
	return request_table[operation->opcode].traits & TRAIT_SEND ||
	       operation->opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

static uint32_t random_length(struct lossy_link *link)
{
	return chance(link, 25) ? random_below(&link->seed, 5) * HOST_MTU
				: random_below(&link->seed, LENGTH_MAX);
}

static void post_transfer(struct model *model, struct operation *operation, struct ibv_send_wr wr)
{
	struct host *source = wr.opcode == IBV_WR_RDMA_READ ? model->server : model->client;
	uint32_t cell = cell_of(model->posted);

	operation->length = random_length(&model->link);
	if (wr.opcode == IBV_WR_SEND_WITH_INV)
		operation->immediate =
			host_bind(model->server, model->posted % HOST_DEPTH, 0, 1, 0);
	else if (wr.opcode != IBV_WR_SEND)
		operation->immediate = model->posted;
	random_fill(&model->link.seed, operation->bytes, operation->length);
	memcpy(source->memory + cell, operation->bytes, operation->length);
	wr.imm_data = operation->immediate;
	wr.wr.rdma.remote_addr = cell;
	wr.wr.rdma.rkey = HOST_KEY;
	host_post_send(model->client, wr, cell, operation->length);
}

static void post_atomic(struct model *model, struct operation *operation, struct ibv_send_wr wr)
{
	uint32_t cell = cell_of(model->posted);
	uint64_t value;

	random_fill(&model->link.seed, &value, sizeof(value));
	operation->length = ATOMIC_SIZE;
	memcpy(operation->bytes, &model->word, ATOMIC_SIZE);
	wr.wr.atomic.remote_addr = WORD;
	wr.wr.atomic.rkey = HOST_KEY;
	if (wr.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		wr.wr.atomic.compare_add = value;
		model->word += value;
	} else if (wr.opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
		wr.wr.atomic.compare_add = model->word + chance(&model->link, 30);
		wr.wr.atomic.swap = value;
		if (wr.wr.atomic.compare_add == model->word)
			model->word = value;
	} else {
		wr.wr.rdma.rkey = HOST_KEY;
		memcpy(model->client->memory + cell, &value, sizeof(value));
		model->word = value;
	}
	host_post_send(model->client, wr, cell, ATOMIC_SIZE);
}

/* Binds and invalidates take turns, and either would fail if it ran again or out of turn. */
static void post_local(struct model *model, struct operation *operation, struct ibv_send_wr wr)
{
	struct ibv_mr region = { .lkey = HOST_KEY };

	if (model->counts[IBV_WR_BIND_MW] == model->counts[IBV_WR_LOCAL_INV]) {
		wr.opcode = IBV_WR_BIND_MW;
		model->window.rkey = ibv_inc_rkey(model->window.rkey);
		wr.bind_mw.mw = &model->window;
		wr.bind_mw.rkey = model->window.rkey;
		wr.bind_mw.bind_info = (struct ibv_mw_bind_info){ &region, 0, CELL, 0 };
	} else {
		wr.opcode = IBV_WR_LOCAL_INV;
		wr.invalidate_rkey = model->window.rkey;
	}
	operation->opcode = wr.opcode;
	host_post_send(model->client, wr, 0, 0);
}

static void post_next(struct model *model)
{
	struct operation *operation = &model->operations[model->posted % HOST_DEPTH];
	struct lossy_link *link = &model->link;
	struct ibv_send_wr wr = { .wr_id = model->posted,
				  .send_flags = chance(link, 10) ? IBV_SEND_FENCE : 0 };
	unsigned int traits;

	do {
		wr.opcode = random_below(&link->seed, REQUEST_OPCODES);
		traits = request_table[wr.opcode].traits;
	} while (!traits);
	operation->opcode = wr.opcode;
	operation->length = 0;
	operation->immediate = 0;
	if (traits & TRAIT_LOCAL)
		post_local(model, operation, wr);
	else if (traits & (TRAIT_ATOMIC | TRAIT_ATOMIC_WRITE))
		post_atomic(model, operation, wr);
	else if (traits & TRAIT_FLUSH)
		host_post_flush(model->client, wr.wr_id, 0, random_length(link),
				1 + random_below(&link->seed, FLUSH_PLACEMENTS), chance(link, 50));
	else
		post_transfer(model, operation, wr);
	model->counts[operation->opcode]++;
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
		assert_true(count < model->posted);
		operation = &model->operations[count % HOST_DEPTH];
		cell = operation->opcode == IBV_WR_RDMA_WRITE_WITH_IMM
			       ? cell_of(count)
			       : RECEIVES + cell_of(model->received);
		assert_int_equal(entry->status, IBV_WC_SUCCESS);
		assert_int_equal(entry->wr_id, model->received++);
		assert_int_equal(entry->immediate, operation->immediate);
		assert_int_equal(entry->byte_len, operation->length);
		assert_memory_equal(model->server->memory + cell, operation->bytes,
				    operation->length);
		assert_null(model->server->windows[count % HOST_DEPTH].parent);
		model->next_receiver = count + 1;
	}
}

static void check_completions(struct model *model)
{
	const struct cq_entry *entry;

	while ((entry = cq_take(&model->client->send_cq))) {
		const struct operation *operation =
			&model->operations[model->completed % HOST_DEPTH];
		unsigned int traits = request_table[operation->opcode].traits;
		const struct host *target = traits & TRAIT_WRITE ? model->server : model->client;

		assert_int_equal(entry->status, IBV_WC_SUCCESS);
		assert_int_equal(entry->wr_id, model->completed);
		if (takes_receive(operation))
			assert_true(model->next_receiver > model->completed);
		else if (traits & (TRAIT_WRITE | TRAIT_READ | TRAIT_ATOMIC))
			assert_memory_equal(target->memory + cell_of(model->completed),
					    operation->bytes, operation->length);
		model->completed++;
	}
}

/* Now and then the send queue is drained in the midst of it all. */
static void drain_or_resume(struct model *model)
{
	const struct ibv_qp_attr drain = { .qp_state = IBV_QPS_SQD, .en_sqd_async_notify = true };
	struct host *client = model->client;

	if (host_event(client) == IBV_EVENT_SQ_DRAINED) {
		assert_int_equal(client->qp.requester.unacked_psn, client->qp.requester.fresh_psn);
		host_modify(client, (struct ibv_qp_attr){ .qp_state = IBV_QPS_RTS }, IBV_QP_STATE);
		model->drains++;
	} else if (client->qp.state == IBV_QPS_RTS && chance(&model->link, 1)) {
		host_modify(client, drain, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY);
	}
}

static void step(struct model *model)
{
	while (model->posted < MIN(model->completed + HOST_DEPTH, (uint32_t)REQUESTS) &&
	       chance(&model->link, 70))
		post_next(model);
	/* Sparingly, so that there are RNR NAKs too. */
	while (model->receives_posted < model->received + HOST_DEPTH && chance(&model->link, 10)) {
		host_post_recv(model->server, model->receives_posted,
			       RECEIVES + cell_of(model->receives_posted), CELL);
		model->receives_posted++;
	}
	lossy_step(&model->link);
	check_receives(model);
	check_completions(model);
	drain_or_resume(model);
}

static void check_totals(const struct model *model)
{
	const uint64_t *served = model->server->counters;
	const uint32_t *counts = model->counts;
	const struct weather *weather = &model->link.weather;
	uint32_t local = counts[IBV_WR_BIND_MW] + counts[IBV_WR_LOCAL_INV];

	assert_int_equal(model->completed, REQUESTS);
	/* Each part of a read is a message to the responder. */
	assert_in_range(served[COUNTER_RX_READ_REQUESTS], counts[IBV_WR_RDMA_READ],
			counts[IBV_WR_RDMA_READ] *
				(model->link.window_bytes ? CELL / HOST_MTU : 1));
	assert_int_equal(model->server->qp.header->msn - served[COUNTER_RX_READ_REQUESTS],
			 REQUESTS - local - counts[IBV_WR_RDMA_READ]);
	if (model->link.window_bytes)
		assert_int_equal(model->client->counters[COUNTER_LOCAL_ACK_TIMEOUT_ERR], 0);
	assert_memory_equal(model->server->memory + WORD, &model->word, ATOMIC_SIZE);
	assert_int_equal(served[COUNTER_RX_WRITE_REQUESTS],
			 counts[IBV_WR_RDMA_WRITE] + counts[IBV_WR_RDMA_WRITE_WITH_IMM] +
				 counts[IBV_WR_ATOMIC_WRITE]);
	assert_int_equal(served[COUNTER_RX_ATOMIC_REQUESTS],
			 counts[IBV_WR_ATOMIC_CMP_AND_SWP] + counts[IBV_WR_ATOMIC_FETCH_AND_ADD]);
	/* A window's version goes up by two as it is made, and with each change. */
	assert_int_equal(model->client->window_slots[0].version, 2 * (1 + local));
	assert_true(served[COUNTER_SEND_RNR_ERR] > 0);
	assert_true(model->drains > 0);
	assert_int_equal(served[COUNTER_DUPLICATE_REQUEST] > 0,
			 weather->drop || weather->duplicate || weather->delay);
}

static void run_model(struct weather weather, struct host *client, struct host *server,
		      uint32_t segment, uint32_t window_bytes, uint64_t seed)
{
	static struct model model;

	model = (struct model){
		.link = { .weather = weather, .seed = seed, .window_bytes = window_bytes },
		.client = client,
		.server = server,
		.window = { .rkey = client->windows[0].region.key, .type = IBV_MW_TYPE_2 },
	};
	lossy_join(&model.link, client, server, segment);
	for (int i = 0; i < STEPS_MAX && model.completed < REQUESTS; i++)
		step(&model);
	check_totals(&model);
	lossy_finish(&model.link);
}

static void run_transports(struct weather weather, uint32_t segment, uint32_t window_bytes)
{
	run_model(weather, host_create(), host_create(), segment, window_bytes, 1);
	run_model(weather, host_create(), host_create_as(IBV_QPT_RC, true), segment, window_bytes,
		  2);
	run_model(weather, host_create_as(IBV_QPT_XRC_SEND, false),
		  host_create_as(IBV_QPT_XRC_RECV, true), segment, window_bytes, 3);
}

static void run_models(struct weather weather)
{
	run_transports(weather, HOST_MTU, 0);
	run_transports(weather, 4 * HOST_MTU, 0);
	run_transports(weather, HOST_MTU, WINDOW_BYTES);
}

static void each_request_takes_effect_once_despite_heavy_loss_on_a_wire(void **state)
{
	(void)state;
	run_transports((struct weather){ .drop = 10 }, HOST_MTU, WINDOW_BYTES);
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

/* A UC message is made from its number, since it may arrive long after it has completed. */
static uint32_t make_uc_message(uint32_t number, char *bytes)
{
	uint64_t seed = number;
	uint32_t length = random_below(&seed, 6 * (uint64_t)HOST_MTU);

	random_fill(&seed, bytes, length);
	return length;
}

static void post_uc(struct model *model)
{
	uint32_t cell = cell_of(model->posted);
	const struct ibv_send_wr wr = {
		.opcode = chance(&model->link, 50) ? IBV_WR_SEND_WITH_IMM
						   : IBV_WR_RDMA_WRITE_WITH_IMM,
		.imm_data = model->posted,
		.wr.rdma = { cell, HOST_KEY },
	};
	const struct cq_entry *entry;

	host_post_send(model->client, wr, cell,
		       make_uc_message(model->posted++, model->client->memory + cell));
	entry = cq_take(&model->client->send_cq);
	assert_true(entry && entry->status == IBV_WC_SUCCESS);
}

/* Returns the messages that arrived. */
static uint32_t check_uc_receives(struct model *model)
{
	bool orderly = !model->link.weather.duplicate && !model->link.weather.delay;
	const struct cq_entry *entry;
	uint32_t arrived = 0;
	char bytes[CELL];

	while ((entry = cq_take(&model->server->recv_cq))) {
		uint32_t cell = entry->opcode == IBV_WC_RECV ? RECEIVES + cell_of(model->received)
							     : cell_of(entry->immediate);

		assert_int_equal(entry->wr_id, model->received++);
		if (entry->status != IBV_WC_SUCCESS) {
			assert_non_null(model->server->qp.srq);
			continue;
		}
		assert_int_equal(entry->byte_len, make_uc_message(entry->immediate, bytes));
		assert_memory_equal(model->server->memory + cell, bytes, entry->byte_len);
		assert_true(!orderly || entry->immediate >= model->next_receiver);
		model->next_receiver = entry->immediate + 1;
		arrived++;
	}
	return arrived;
}

static uint32_t run_uc_model(struct weather weather, bool shared)
{
	static struct model model;
	uint32_t arrived = 0;

	model = (struct model){
		.link = { .weather = weather, .seed = 4 },
		.client = host_create_as(IBV_QPT_UC, false),
		.server = host_create_as(IBV_QPT_UC, shared),
	};
	lossy_join(&model.link, model.client, model.server, HOST_MTU);
	while (model.posted < REQUESTS) {
		for (; model.receives_posted < model.received + HOST_DEPTH; model.receives_posted++)
			host_post_recv(model.server, model.receives_posted,
				       RECEIVES + cell_of(model.receives_posted), CELL);
		post_uc(&model);
		lossy_step(&model.link);
		arrived += check_uc_receives(&model);
	}
	assert_int_equal(model.server->qp.state, IBV_QPS_RTS);
	assert_int_equal(model.server->counters[COUNTER_SENT_PKTS], 0);
	lossy_finish(&model.link);
	return arrived;
}

static void a_uc_message_arrives_whole_or_not_at_all(void **state)
{
	(void)state;
	for (int shared = 0; shared < 2; shared++) {
		assert_int_equal(run_uc_model((struct weather){ 0 }, shared), REQUESTS);
		/* Of three or four packets each, about five in six get through. */
		assert_in_range(run_uc_model((struct weather){ .drop = 5 }, shared),
				REQUESTS * 4 / 5, REQUESTS * 9 / 10);
		assert_true(run_uc_model((struct weather){ 3, 5, 3 }, shared) > REQUESTS / 2);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_request_takes_effect_once_on_a_clean_link),
		cmocka_unit_test(each_request_takes_effect_once_despite_loss),
		cmocka_unit_test(each_request_takes_effect_once_despite_duplicates_and_delays),
		cmocka_unit_test(each_request_takes_effect_once_despite_everything),
		cmocka_unit_test(each_request_takes_effect_once_despite_heavy_loss_on_a_wire),
		cmocka_unit_test(a_uc_message_arrives_whole_or_not_at_all),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
