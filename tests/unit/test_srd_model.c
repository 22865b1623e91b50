/* SRD under bad weather: what arrives, what is sent again, and how fast it all goes. */
#include "tests/unit/srd_network.h"

/* A node's memory: what it sends and others read, where it receives, and where each node writes. */
enum {
	SLOT_SIZE = 1536,
	SOURCE_SIZE = 32 << 10,
	RECEIVES = SOURCE_SIZE,
	READS = RECEIVES + HOST_DEPTH * HOST_MTU,
	WRITES = READS + HOST_DEPTH * SLOT_SIZE,
	MODEL_NODES = 3,
	MODEL_MESSAGES = 500,
	BULK_SIZE = 16 << 10,
};

_Static_assert(WRITES + MODEL_NODES * HOST_DEPTH * SLOT_SIZE <= HOST_MEMORY, "it all fits");

struct model {
	struct network *network;
	struct talker {
		struct work works[MODEL_MESSAGES];
		uint8_t deliveries[MODEL_MESSAGES];
		uint32_t posted;
		uint32_t completed;
		/* A bit for each slot of memory that a request, or a receive, is using. */
		uint32_t slots;
		uint32_t receives;
	} talkers[MODEL_NODES];
};

static char *memory_of(const struct model *model, uint32_t node)
{
	return model->network->nodes[node].host->memory;
}

static uint32_t write_place(uint32_t from, uint32_t slot)
{
	return WRITES + (from * HOST_DEPTH + slot) * SLOT_SIZE;
}

static void post_random(struct model *model, uint32_t from)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE,
						      IBV_WR_RDMA_WRITE_WITH_IMM,
						      IBV_WR_RDMA_READ };
	struct talker *talker = &model->talkers[from];
	uint64_t *seed = &model->network->seed;
	uint32_t slot = __builtin_ctz(~talker->slots);
	struct work *work = &talker->works[talker->posted];

	*work = (struct work){
		.id = talker->posted * HOST_DEPTH + slot,
		.opcode = opcodes[random_below(seed, ARRAY_SIZE(opcodes))],
		.to = random_below(seed, MODEL_NODES),
		.offset = random_below(seed, SOURCE_SIZE - SLOT_SIZE),
		.remote_offset = write_place(from, slot),
		.immediate = talker->posted,
	};
	work->length = random_below(
		seed, 1 + (work->opcode == IBV_WR_SEND_WITH_IMM ? HOST_MTU : SLOT_SIZE));
	if (work->opcode == IBV_WR_RDMA_READ) {
		work->remote_offset = work->offset;
		work->offset = READS + slot * SLOT_SIZE;
	}
	talker->slots |= 1U << slot;
	talker->posted++;
	node_post(&model->network->nodes[from], *work);
}

static void assert_moved(const struct model *model, uint32_t from, const struct work *work)
{
	assert_memory_equal(memory_of(model, from) + work->offset,
			    memory_of(model, work->to) + work->remote_offset, work->length);
}

static void take_receives(struct model *model, uint32_t node)
{
	struct host *host = model->network->nodes[node].host;
	struct talker *talker = &model->talkers[node];
	const struct cq_entry *entry;

	while ((entry = cq_take(&host->recv_cq))) {
		uint32_t from = entry->source_qpn - node_qpn(0);
		const struct work *work = &model->talkers[from].works[entry->immediate];
		const union ibv_gid source = srd_entry_source(entry);

		assert_int_equal(entry->status, IBV_WC_SUCCESS);
		assert_int_equal(entry->flags, IBV_WC_WITH_IMM);
		assert_int_equal(entry->byte_len, work->length);
		assert_int_equal(work->to, node);
		assert_memory_equal(&source, &model->network->nodes[from].host->engine.gids[0],
				    sizeof(source));
		assert_int_equal(model->talkers[from].deliveries[entry->immediate]++, 0);
		if (entry->opcode == IBV_WC_RECV)
			assert_memory_equal(host->memory + RECEIVES + entry->wr_id * HOST_MTU,
					    memory_of(model, from) + work->offset, work->length);
		else
			assert_moved(model, from, work);
		talker->receives &= ~(1U << entry->wr_id);
	}
	/* Slowly enough that some messages find none. */
	if (~talker->receives && !random_below(&model->network->seed, 2)) {
		uint32_t slot = __builtin_ctz(~talker->receives);

		talker->receives |= 1U << slot;
		host_post_recv(host, slot, RECEIVES + slot * HOST_MTU, HOST_MTU);
	}
}

static void take_sends(struct model *model, uint32_t node)
{
	struct talker *talker = &model->talkers[node];
	const struct cq_entry *entry;

	while ((entry = cq_take(&model->network->nodes[node].host->send_cq))) {
		uint32_t number = entry->wr_id / HOST_DEPTH;
		const struct work *work = &talker->works[number];

		assert_int_equal(entry->status, IBV_WC_SUCCESS);
		assert_int_equal(entry->opcode, request_table[work->opcode].completion);
		assert_int_equal(talker->deliveries[number],
				 work->opcode == IBV_WR_SEND_WITH_IMM ||
					 work->opcode == IBV_WR_RDMA_WRITE_WITH_IMM);
		if (work->opcode != IBV_WR_SEND_WITH_IMM)
			assert_moved(model, node, work);
		talker->slots ^= 1U << entry->wr_id % HOST_DEPTH;
		talker->completed++;
	}
}

/* Every node sends all kinds of message to every node. Each must arrive once, and whole. */
static void run_model(struct network *network)
{
	struct model model = { .network = network };
	uint64_t deadline = virtual_now + 2 * NSEC_PER_SEC;
	uint32_t completed = 0;

	for (uint32_t i = 0; i < MODEL_NODES; i++)
		random_fill(&network->seed, memory_of(&model, i), SOURCE_SIZE);
	while (completed < MODEL_NODES * MODEL_MESSAGES) {
		assert_true(virtual_now < deadline);
		network_step(network);
		completed = 0;
		for (uint32_t i = 0; i < MODEL_NODES; i++)
			take_receives(&model, i);
		for (uint32_t i = 0; i < MODEL_NODES; i++) {
			take_sends(&model, i);
			while (~model.talkers[i].slots && model.talkers[i].posted < MODEL_MESSAGES)
				post_random(&model, i);
			completed += model.talkers[i].completed;
		}
	}
	network_run_for(network, 5 * NSEC_PER_MSEC);
	for (uint32_t i = 0; i < MODEL_NODES; i++) {
		const struct host *host = network->nodes[i].host;

		assert_int_equal(cq_pending(&host->recv_cq) + cq_pending(&host->send_cq), 0);
		assert_true(TAILQ_EMPTY(&host->engine.timers));
		assert_int_equal(host->counters[COUNTER_DROP_MALFORMED], 0);
	}
	network_destroy(network);
}

static void local_links_carry_everything(void **state)
{
	(void)state;
	run_model(network_create(MODEL_NODES, false));
}

static void every_message_arrives_once(void **state)
{
	(void)state;
	for (uint32_t seed = 0; seed < 12; seed++) {
		struct network *network = network_create(MODEL_NODES, true);

		network->seed = seed;
		network->loss = (uint32_t[]){ 0, 10, 50, 200 }[seed % 4];
		network->bundle_loss = seed % 3 * 20;
		network->duplication = 50;
		network->lateness = 100;
		network->skew = seed % 5 * NETWORK_STEP;
		for (uint32_t i = 0; i < MODEL_NODES && seed >= 4; i++)
			network->nodes[i].dead_paths = 1U << (seed + i) % SRD_PATHS_MAX;
		run_model(network);
	}
}

/* All nodes but the last keep it busy with one kind of request. Returns the messages completed. */
static uint32_t stream_for(struct network *network, enum ibv_wr_opcode opcode, uint64_t time,
			   uint32_t *each)
{
	const struct work work = { .opcode = opcode,
				   .to = network->node_count - 1,
				   .length = BULK_SIZE };
	uint32_t total = 0;

	for (uint64_t end = virtual_now + time; virtual_now < end; network_step(network)) {
		for (uint32_t i = 0; i < work.to; i++) {
			struct host *host = network->nodes[i].host;
			const struct ring_indices *sq = &host->qp.header->sq;
			const struct cq_entry *entry;

			for (; (entry = cq_take(&host->send_cq)); total++) {
				assert_int_equal(entry->status, IBV_WC_SUCCESS);
				if (each)
					each[i]++;
			}
			while (sq->pidx - sq->cidx < HOST_DEPTH)
				node_post(&network->nodes[i], work);
		}
	}
	return total;
}

struct outcome {
	uint32_t messages;
	uint32_t lost;
	uint64_t sent;
	uint64_t resent;
};

/* Destroys the network. */
static struct outcome measure(struct network *network, enum ibv_wr_opcode opcode)
{
	const struct srd_peer_row *row = node_table(&network->nodes[0])->rows;
	struct outcome outcome = { stream_for(network, opcode, 30 * NSEC_PER_MSEC, NULL), 0, 0, 0 };

	outcome.lost = network->lost;
	outcome.sent = row->sent;
	outcome.resent = row->resent;
	print_message("%u messages; %u packets lost, %ju of %ju sent again\n", outcome.messages,
		      outcome.lost, (uintmax_t)outcome.resent, (uintmax_t)outcome.sent);
	network_destroy(network);
	return outcome;
}

static void assert_few_needless(struct outcome outcome)
{
	assert_in_range(outcome.resent, 0, outcome.lost + outcome.lost / 10 + outcome.sent / 100);
}

static void loss_costs_little_goodput(void **state)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ };
	static const struct {
		uint32_t loss;
		uint32_t bundle_loss;
		uint32_t percent_kept;
	} cases[] = { { 10, 0, 85 }, { 0, 10, 80 }, { 50, 0, 50 } };

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(opcodes); i++) {
		const struct outcome clean = measure(network_create(2, true), opcodes[i]);

		assert_int_equal(clean.resent, 0);
		/* The link has time for 937. */
		assert_in_range(clean.messages, 850, 937);
		for (size_t j = 0; j < ARRAY_SIZE(cases); j++) {
			struct network *network = network_create(2, true);
			struct outcome outcome;

			network->loss = cases[j].loss;
			network->bundle_loss = cases[j].bundle_loss;
			outcome = measure(network, opcodes[i]);
			assert_true(outcome.lost > 100);
			assert_true(outcome.messages * 100 >=
				    clean.messages * cases[j].percent_kept);
			assert_few_needless(outcome);
		}
	}
}

static void reordering_is_not_taken_for_loss(void **state)
{
	(void)state;
	for (int within_paths = 0; within_paths < 2; within_paths++) {
		struct network *network = network_create(2, true);
		struct outcome outcome;

		network->packet_time = 2 * NSEC_PER_USEC;
		network->skew = within_paths ? 0 : 2 * NETWORK_STEP;
		network->lateness = within_paths ? 200 : 0;
		outcome = measure(network, IBV_WR_RDMA_WRITE);
		/* The link has time for 234. */
		assert_true(outcome.messages > 220);
		assert_few_needless(outcome);
	}
}

static void runs_are_long_and_use_every_path(void **state)
{
	struct network *network = network_create(2, true);
	const struct node *node = &network->nodes[0];
	uint64_t sent;

	(void)state;
	stream_for(network, IBV_WR_RDMA_WRITE, 10 * NSEC_PER_MSEC, NULL);
	sent = node_table(node)->rows[0].sent;
	assert_true(sent / network->bundles >= 12);
	for (int path = 0; path < SRD_PATHS_MAX; path++)
		assert_in_range(node->sent_on[path], sent / 12, sent / 6);
	network_destroy(network);
}

static void dead_path_is_left_and_tried_again(void **state)
{
	struct network *network = network_create(2, true);
	struct node *node = &network->nodes[0];
	const struct srd_peer_row *row = node_table(node)->rows;

	(void)state;
	node->dead_paths = 1U << 5;
	stream_for(network, IBV_WR_RDMA_WRITE, 5 * NSEC_PER_MSEC, NULL);
	assert_int_equal(row->paths_down, node->dead_paths);
	node->sent_on[5] = 0;
	assert_true(stream_for(network, IBV_WR_RDMA_WRITE, 20 * NSEC_PER_MSEC, NULL) > 580);
	assert_int_equal(node->sent_on[5], 1);

	node->dead_paths = 0;
	stream_for(network, IBV_WR_RDMA_WRITE, 30 * NSEC_PER_MSEC, NULL);
	assert_int_equal(row->paths_down, 0);
	assert_true(node->sent_on[5] > 100);
	network_destroy(network);
}

static void half_the_paths_each_way_are_enough(void **state)
{
	(void)state;
	for (uint32_t round = 0; round < 2 * SRD_PATHS_MAX; round++) {
		struct network *network = network_create(2, true);

		network->nodes[0].dead_paths = round % 2 ? 0x55 : 0x0f;
		network->nodes[1].dead_paths = (round % 2 ? 0x5555 : 0x0f0f) >> round / 2;
		for (int i = 0; i < 20; i++) {
			node_post(&network->nodes[0],
				  (struct work){ .opcode = i % 2 ? IBV_WR_RDMA_READ
								 : IBV_WR_RDMA_WRITE,
						 .to = 1,
						 .length = 1000 });
			assert_int_equal(
				network_await(network, &network->nodes[0].host->send_cq).status,
				IBV_WC_SUCCESS);
		}
		network_destroy(network);
	}
}

static void one_path_each_way_is_enough(void **state)
{
	(void)state;
	for (uint32_t pair = 0; pair < SRD_PATHS_MAX * SRD_PATHS_MAX; pair++) {
		struct network *network = network_create(2, true);
		struct node *node = &network->nodes[0];

		/* Either from the start, or once the stream is open. */
		for (uint32_t round = pair % 3 ? 1 : 0; round < 4; round++) {
			node->dead_paths = round ? ~(1U << pair % SRD_PATHS_MAX) : 0;
			network->nodes[1].dead_paths = round ? ~(1U << pair / SRD_PATHS_MAX) : 0;
			for (uint32_t i = 0; i <= round; i++)
				node_post(node,
					  (struct work){ .opcode = (round + i) % 2
									   ? IBV_WR_RDMA_READ
									   : IBV_WR_RDMA_WRITE,
							 .to = 1,
							 .length = 1000 });
			for (uint32_t i = 0; i <= round; i++)
				assert_int_equal(
					network_await(network, &node->host->send_cq).status,
					IBV_WC_SUCCESS);
		}
		network_destroy(network);
	}
}

static void lost_tail_is_probed_soon(void **state)
{
	const struct work work = { .opcode = IBV_WR_RDMA_WRITE, .to = 1, .length = 8 * HOST_MTU };
	struct network *network = network_create(2, true);
	struct node *node = &network->nodes[0];
	uint64_t start;

	(void)state;
	node_post(node, work);
	network_await(network, &node->host->send_cq);
	start = virtual_now;
	node->dead_paths = UINT32_MAX;
	node_post(node, work);
	network_step(network);
	node->dead_paths = 0;
	assert_int_equal(network_await(network, &node->host->send_cq).status, IBV_WC_SUCCESS);
	assert_true(virtual_now - start < 600 * NSEC_PER_USEC);
	assert_int_equal(node_table(node)->rows[0].resent, 8);
	network_destroy(network);
}

static void stalled_receiver_costs_only_probes(void **state)
{
	struct network *network = network_create(2, true);

	(void)state;
	stream_for(network, IBV_WR_RDMA_WRITE, 3 * NSEC_PER_MSEC, NULL);
	network->nodes[1].stopped = true;
	stream_for(network, IBV_WR_RDMA_WRITE, 10 * NSEC_PER_MSEC, NULL);
	network->nodes[1].stopped = false;
	assert_true(stream_for(network, IBV_WR_RDMA_WRITE, 5 * NSEC_PER_MSEC, NULL) > 130);
	assert_in_range(node_table(&network->nodes[0])->rows[0].resent, 1, 8);
	network_destroy(network);
}

/* Four senders, whose full windows would queue 1,000 packets, share a slow link. */
static void congestion_shrinks_the_window(void **state)
{
	static const struct {
		uint32_t drop_at;
		uint32_t mark_at;
		uint32_t queue_most;
		uint32_t overflow_percent;
	} cases[] = {
		{ 0, 0, 450, 0 },
		{ 0, 30, 100, 0 },
		{ 120, 0, 120, 5 },
		/* Too short a queue to show as delay, so it takes heavy loss. */
		{ 30, 0, 30, 15 },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct network *network = network_create(NODES_MAX, true);
		uint32_t each[NODES_MAX] = { 0 };
		uint32_t total;

		network->packet_time = 8 * NSEC_PER_USEC;
		network->drop_at = cases[i].drop_at;
		network->mark_at = cases[i].mark_at;
		stream_for(network, IBV_WR_RDMA_WRITE, 60 * NSEC_PER_MSEC, NULL);
		network->longest_queue = 0;
		network->overflows = 0;
		total = stream_for(network, IBV_WR_RDMA_WRITE, 100 * NSEC_PER_MSEC, each);
		print_message("%u messages (%u %u %u %u); queue %ju, %u overflows\n", total,
			      each[0], each[1], each[2], each[3], (uintmax_t)network->longest_queue,
			      network->overflows);
		/* The link has time for 195. */
		assert_true(total > 170);
		assert_in_range(network->longest_queue, 0, cases[i].queue_most);
		assert_in_range(network->overflows, 0,
				total * (BULK_SIZE / HOST_MTU) * cases[i].overflow_percent / 100);
		for (int node = 0; node < NODES_MAX - 1; node++)
			assert_true(each[node] > total / 12);
		network_destroy(network);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(local_links_carry_everything),
		cmocka_unit_test(every_message_arrives_once),
		cmocka_unit_test(loss_costs_little_goodput),
		cmocka_unit_test(reordering_is_not_taken_for_loss),
		cmocka_unit_test(runs_are_long_and_use_every_path),
		cmocka_unit_test(dead_path_is_left_and_tried_again),
		cmocka_unit_test(half_the_paths_each_way_are_enough),
		cmocka_unit_test(one_path_each_way_is_enough),
		cmocka_unit_test(lost_tail_is_probed_soon),
		cmocka_unit_test(stalled_receiver_costs_only_probes),
		cmocka_unit_test(congestion_shrinks_the_window),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
