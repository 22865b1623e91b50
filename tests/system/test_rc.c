/* RC QPs move the right bytes, to the right place, in order. */
#include "tests/system/rig/rig.h"

#include <arpa/inet.h>
#include <sched.h>

enum {
	MARGIN = 64,
	IMMEDIATE = 0x01020304
};

static const size_t edge_sizes[] = { 0,	       1,
				     2,	       3,
				     4,	       7,
				     8,	       9,
				     63,       64,
				     65,       87,
				     88,       89,
				     1024,     1025,
				     2000,     MTU - 1,
				     MTU,      MTU + 1,
				     8 * KIB,  64 * KIB - 1,
				     64 * KIB, 64 * KIB + 1,
				     MIB,      9 * MIB + 5 };

static const struct operation {
	enum ibv_wr_opcode opcode;
	enum ibv_wc_opcode sent_as;
	enum ibv_wc_opcode received_as; /* 0 if it takes no receive */
	bool immediate;
} operations[] = {
	{ IBV_WR_SEND, IBV_WC_SEND, IBV_WC_RECV, false },
	{ IBV_WR_SEND_WITH_IMM, IBV_WC_SEND, IBV_WC_RECV, true },
	{ IBV_WR_RDMA_WRITE, IBV_WC_RDMA_WRITE, 0, false },
	{ IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WC_RDMA_WRITE, IBV_WC_RECV_RDMA_WITH_IMM, true },
	{ IBV_WR_RDMA_READ, IBV_WC_RDMA_READ, 0, false },
};

/* One operation, in steps that the two sides can take in one process or in two. */
struct transfer {
	struct operation operation;
	size_t offset; /* at least MARGIN */
	size_t length;
	uint32_t seed;
	unsigned int flags;
};

static const struct shape roomy = { .size = 10 * MIB };

static bool is_read(const struct transfer *transfer)
{
	return transfer->operation.opcode == IBV_WR_RDMA_READ;
}

static void lay_out(const struct endpoint *side, const struct transfer *transfer, bool source)
{
	uint8_t *bytes = side->buffer + transfer->offset;

	blank(bytes - MARGIN, MARGIN + transfer->length + MARGIN);
	if (source)
		fill(bytes, transfer->length, transfer->seed);
}

static void check_bytes(const struct endpoint *side, const struct transfer *transfer)
{
	const uint8_t *bytes = side->buffer + transfer->offset;

	assert_blank(bytes - MARGIN, MARGIN);
	assert_filled(bytes, transfer->length, transfer->seed);
	assert_blank(bytes + transfer->length, MARGIN);
}

static void ready_responder(const struct endpoint *responder, const struct transfer *transfer)
{
	lay_out(responder, transfer, is_read(transfer));
	if (transfer->operation.received_as == IBV_WC_RECV)
		post_recv(responder, transfer->seed, transfer->offset,
			  transfer->length + transfer->seed % 2);
	else if (transfer->operation.received_as)
		post_recv(responder, transfer->seed, 0, 0);
}

static void run_requester(const struct endpoint *requester, const struct transfer *transfer)
{
	struct request request;
	struct ibv_wc wc;

	lay_out(requester, transfer, !is_read(transfer));
	prepare(&request, requester, transfer->operation.opcode, transfer->seed, transfer->offset,
		transfer->length);
	request.wr.imm_data = htonl(IMMEDIATE + transfer->seed);
	request.wr.send_flags |= transfer->flags;
	submit(requester, &request);

	wc = expect_success(requester->send_cq, transfer->seed);
	assert_int_equal(wc.opcode, transfer->operation.sent_as);
	assert_int_equal(wc.qp_num, requester->qp->qp_num);
	if (is_read(transfer))
		assert_int_equal(wc.byte_len, transfer->length);
	check_bytes(requester, transfer);
}

static void check_responder(const struct endpoint *responder, const struct transfer *transfer)
{
	struct ibv_wc wc;

	if (transfer->operation.received_as) {
		wc = expect_success(responder->recv_cq, transfer->seed);
		assert_int_equal(wc.opcode, transfer->operation.received_as);
		assert_int_equal(wc.byte_len, transfer->length);
		assert_int_equal(wc.qp_num, responder->qp->qp_num);
		assert_int_equal(wc.wc_flags & (IBV_WC_WITH_IMM | IBV_WC_GRH),
				 transfer->operation.immediate ? IBV_WC_WITH_IMM : 0);
		if (transfer->operation.immediate)
			assert_int_equal(ntohl(wc.imm_data), IMMEDIATE + transfer->seed);
	}
	assert_int_equal(ibv_poll_cq(responder->recv_cq, 1, &wc), 0);
	check_bytes(responder, transfer);
}

static void run(struct pair pair, const struct transfer *transfer)
{
	ready_responder(pair.b, transfer);
	run_requester(pair.a, transfer);
	check_responder(pair.b, transfer);
}

enum {
	EDGE_TRANSFERS = ARRAY_SIZE(edge_sizes) * ARRAY_SIZE(operations),
	RANDOM_TRANSFERS = 300
};

static struct transfer edge_transfer(uint32_t index)
{
	return (struct transfer){
		.operation = operations[index % ARRAY_SIZE(operations)],
		.offset = MARGIN,
		.length = edge_sizes[index / ARRAY_SIZE(operations)],
		.seed = index,
	};
}

/* Each power of two up to 512 KiB is as likely a bound as any other, at any alignment. */
static struct transfer random_transfer(uint64_t *seed)
{
	const size_t bound = (size_t)1 << next_random(seed) % 20;
	struct transfer transfer = {
		.operation = operations[next_random(seed) % ARRAY_SIZE(operations)]
	};

	transfer.offset = MARGIN + next_random(seed) % MTU;
	transfer.length = next_random(seed) % bound;
	transfer.seed = next_random(seed);
	return transfer;
}

static void edge_sizes_arrive(void **state)
{
	struct pair pair = connected_pair(state, &roomy);

	for (uint32_t i = 0; i < EDGE_TRANSFERS; i++) {
		struct transfer transfer = edge_transfer(i);

		run(pair, &transfer);
	}
}

static void random_sizes_arrive_at_every_mtu_and_gid(void **state)
{
	struct path path = default_path;
	uint64_t seed = 1;

	for (path.mtu = IBV_MTU_256; path.mtu <= IBV_MTU_4096; path.mtu++) {
		struct pair pair = make_pair(state, &(struct shape){ .size = MIB });

		path.gid_index = path.mtu % 2 ? GID_IPV4 : GID_IPV6;
		connect_pair(pair, &path);
		for (int i = 0; i < RANDOM_TRANSFERS / 5; i++) {
			struct transfer transfer = random_transfer(&seed);

			run(pair, &transfer);
		}
	}
}

static void respond_to_transfers(int socket, void *argument)
{
	struct endpoint *responder =
		connect_over(socket, make_endpoint(open_node(), &roomy), &default_path);
	struct transfer transfer;

	(void)argument;
	for (int i = 0; i < EDGE_TRANSFERS + RANDOM_TRANSFERS; i++) {
		hear(socket, &transfer, sizeof(transfer));
		ready_responder(responder, &transfer);
		meet(socket);
		/* We make no verbs call while the operation runs. */
		meet(socket);
		check_responder(responder, &transfer);
	}
}

static void all_sizes_arrive_in_a_process_that_makes_no_calls(void **state)
{
	struct child *child = spawn(respond_to_transfers, NULL);
	struct endpoint *requester =
		connect_over(child->socket, make_endpoint(open_node(), &roomy), &default_path);
	uint64_t seed = 2;

	(void)state;
	for (uint32_t i = 0; i < EDGE_TRANSFERS + RANDOM_TRANSFERS; i++) {
		struct transfer transfer =
			i < EDGE_TRANSFERS ? edge_transfer(i) : random_transfer(&seed);

		tell(child->socket, &transfer, sizeof(transfer));
		meet(child->socket);
		run_requester(requester, &transfer);
		meet(child->socket);
	}
	join(child);
}

static void every_inline_size_arrives(void **state)
{
	struct pair pair = connected_pair(state, NULL);
	struct transfer transfer = { .offset = MARGIN, .flags = IBV_SEND_INLINE };

	for (; transfer.length <= pair.a->cap.max_inline_data; transfer.length++) {
		for (size_t i = 0; i < ARRAY_SIZE(operations); i++) {
			transfer.operation = operations[i];
			transfer.seed++;
			if (!is_read(&transfer))
				run(pair, &transfer);
		}
	}
}

static void inline_data_is_copied_at_once_and_needs_no_key(void **state)
{
	struct pair pair = connected_pair(state, NULL);
	uint8_t bytes[200];
	struct ibv_sge sges[] = { { (uintptr_t)bytes, 77, 0 }, { (uintptr_t)bytes + 77, 123, 0 } };
	struct request request;

	fill(bytes, sizeof(bytes), 1);
	prepare(&request, pair.a, IBV_WR_SEND, 1, 0, 0);
	request.wr.sg_list = sges;
	request.wr.num_sge = ARRAY_SIZE(sges);
	request.wr.send_flags |= IBV_SEND_INLINE;
	submit(pair.a, &request);
	blank(bytes, sizeof(bytes));

	/* With no receive yet, it has to be sent again from the copy. */
	expect_nothing(pair.a->send_cq);
	post_recv(pair.b, 2, 0, sizeof(bytes));
	expect_success(pair.b->recv_cq, 2);
	expect_success(pair.a->send_cq, 1);
	assert_filled(pair.b->buffer, sizeof(bytes), 1);
}

enum {
	PIECES = 4,
	PIECE_STRIDE = 128 * KIB
};

/* Cuts @length into pieces of at least a byte, which lie in the buffer in reverse order. */
static void cut(const struct endpoint *side, size_t length, uint64_t *seed,
		struct ibv_sge *ret_sges)
{
	blank(side->buffer, side->size);
	for (size_t i = 0; i < PIECES; i++) {
		const size_t later = PIECES - 1 - i;
		const size_t piece = later ? 1 + next_random(seed) % (length - later) : length;

		ret_sges[i] = sge_at(side, later * PIECE_STRIDE + next_random(seed) % 16, piece);
		length -= piece;
	}
}

static uint8_t *bytes_of(const struct endpoint *side, const struct ibv_sge *sge)
{
	return side->buffer + (sge->addr - side->self.buffer);
}

static void spread(const struct endpoint *side, const struct ibv_sge *sges, const uint8_t *message)
{
	for (int i = 0; i < PIECES; message += sges[i++].length)
		memcpy(bytes_of(side, &sges[i]), message, sges[i].length);
}

static void assert_spread(const struct endpoint *side, const struct ibv_sge *sges,
			  const uint8_t *message)
{
	for (int i = 0; i < PIECES; message += sges[i++].length) {
		assert_memory_equal(bytes_of(side, &sges[i]), message, sges[i].length);
		assert_blank(bytes_of(side, &sges[i]) + sges[i].length, MARGIN);
	}
}

static void run_list(const struct endpoint *from, enum ibv_wr_opcode opcode, struct ibv_sge *sges)
{
	struct request request;

	prepare(&request, from, opcode, opcode, 0, 0);
	request.wr.sg_list = sges;
	request.wr.num_sge = PIECES;
	submit(from, &request);
	expect_success(from->send_cq, opcode);
}

static void lists_are_gathered_and_scattered(void **state)
{
	static const size_t lengths[] = { PIECES, 60, 88, 89, MTU, MTU + 1, 20000, 100000 };
	struct pair pair =
		connected_pair(state, &(struct shape){ .size = (size_t)PIECES * PIECE_STRIDE });
	uint8_t *message = scratch(PIECE_STRIDE);
	struct ibv_sge local[PIECES], remote[PIECES];
	uint64_t seed = 3;

	for (uint32_t round = 0; round < 4 * ARRAY_SIZE(lengths); round++) {
		const size_t length = lengths[round % ARRAY_SIZE(lengths)];

		fill(message, length, round);
		cut(pair.a, length, &seed, local);
		cut(pair.b, length, &seed, remote);
		spread(pair.a, local, message);
		assert_int_equal(try_post_recv(pair.b, round, remote, PIECES), 0);
		run_list(pair.a, IBV_WR_SEND, local);
		assert_int_equal(expect_success(pair.b->recv_cq, round).byte_len, length);
		assert_spread(pair.b, remote, message);

		blank(pair.b->buffer, pair.b->size);
		run_list(pair.a, IBV_WR_RDMA_WRITE, local);
		assert_filled(pair.b->buffer, length, round);

		cut(pair.a, length, &seed, local);
		run_list(pair.a, IBV_WR_RDMA_READ, local);
		assert_spread(pair.a, local, message);
	}
}

static void an_empty_write_or_read_needs_no_key(void **state)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ };
	struct pair pair = connected_pair(state, NULL);
	struct request request;

	for (size_t i = 0; i < ARRAY_SIZE(opcodes); i++) {
		prepare(&request, pair.a, opcodes[i], i, 0, 0);
		request.wr.wr.rdma.rkey = 0;
		request.wr.wr.rdma.remote_addr = 0;
		submit(pair.a, &request);
		expect_success(pair.a->send_cq, i);
	}
}

/* More reads than max_rd_atomic, among writes and sends, in both directions at once. */
static void a_chain_of_mixed_requests_completes_in_order(void **state)
{
	enum {
		CHAIN = 60,
		SLOT = 100 * KIB,
		HALF = CHAIN * SLOT
	};
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_READ, IBV_WR_RDMA_READ,
						      IBV_WR_SEND, IBV_WR_RDMA_WRITE };
	struct pair pair = connected_pair(state, &(struct shape){ .size = (size_t)2 * HALF });
	struct endpoint *sides[] = { pair.a, pair.b };
	struct request chains[2][CHAIN];
	uint64_t seed = 4;

	for (size_t side = 0; side < 2; side++) {
		struct endpoint *from = sides[side], *to = sides[!side];

		for (size_t i = 0; i < CHAIN; i++) {
			const enum ibv_wr_opcode opcode =
				opcodes[next_random(&seed) % ARRAY_SIZE(opcodes)];
			const size_t length = 1 + next_random(&seed) % (i % 2 ? SLOT : 100);
			const size_t offset = side * HALF + i * SLOT;

			fill((opcode == IBV_WR_RDMA_READ ? to : from)->buffer + offset, length,
			     offset);
			if (opcode == IBV_WR_SEND)
				post_recv(to, i, offset, length);
			prepare(&chains[side][i], from, opcode, i, offset, length);
			if (i > 0)
				chains[side][i - 1].wr.next = &chains[side][i].wr;
		}
	}
	submit(pair.a, chains[0]);
	submit(pair.b, chains[1]);

	for (size_t side = 0; side < 2; side++) {
		for (size_t i = 0; i < CHAIN; i++) {
			const size_t offset = side * HALF + i * SLOT;

			expect_success(sides[side]->send_cq, i);
			if (chains[side][i].wr.opcode == IBV_WR_SEND)
				expect_success(sides[!side]->recv_cq, i);
			assert_filled(pair.a->buffer + offset, chains[side][i].sge.length, offset);
			assert_filled(pair.b->buffer + offset, chains[side][i].sge.length, offset);
		}
	}
}

static void a_read_sees_the_write_before_it(void **state)
{
	struct pair pair = connected_pair(state, &(struct shape){ .size = 2 * MIB });
	struct request read;

	fill(pair.a->buffer, MIB, 1);
	post(pair.a, IBV_WR_RDMA_WRITE, 1, 0, MIB);
	prepare(&read, pair.a, IBV_WR_RDMA_READ, 2, MIB, MIB);
	read.wr.wr.rdma.remote_addr = pair.a->peer.buffer;
	submit(pair.a, &read);
	expect_success(pair.a->send_cq, 1);
	expect_success(pair.a->send_cq, 2);
	assert_filled(pair.a->buffer + MIB, MIB, 1);
}

static void a_fenced_request_waits_for_the_read_before_it(void **state)
{
	struct pair pair = connected_pair(state, &(struct shape){ .size = 2 * MIB });
	struct request write;

	fill(pair.b->buffer, MIB, 1);
	post(pair.a, IBV_WR_RDMA_READ, 1, 0, MIB);
	prepare(&write, pair.a, IBV_WR_RDMA_WRITE, 2, 0, MIB);
	write.wr.wr.rdma.remote_addr += MIB;
	write.wr.send_flags |= IBV_SEND_FENCE;
	submit(pair.a, &write);
	expect_success(pair.a->send_cq, 1);
	expect_success(pair.a->send_cq, 2);
	assert_filled(pair.b->buffer + MIB, MIB, 1);
}

static void a_qp_can_talk_to_itself(void **state)
{
	struct endpoint *self = make_endpoint(open_node(), NULL);

	(void)state;
	self->peer = self->self;
	raise_to(self, &default_path, IBV_QPS_RTS);
	fill(self->buffer, 9000, 1);
	post_recv(self, 1, 9000, 9000);
	post(self, IBV_WR_SEND, 2, 0, 9000);
	expect_success(self->recv_cq, 1);
	expect_success(self->send_cq, 2);
	assert_filled(self->buffer + 9000, 9000, 1);
}

static const size_t watched_sizes[] = { 8, 1024, 1025, 2000, MTU + 1, 60000 };

/* As ib_write_lat does: each side waits for the last byte of the other's write, with no call. */
static void play_write_pingpong(const struct endpoint *side, bool first)
{
	const size_t inbox = first ? 64 * KIB : 0, outbox = first ? 0 : 64 * KIB;

	for (uint32_t turn = 0; turn < 20 * ARRAY_SIZE(watched_sizes); turn++) {
		const size_t length = watched_sizes[turn / 2 % ARRAY_SIZE(watched_sizes)];
		const int64_t deadline = now_ms() + PATIENCE_MS;
		const uint8_t mark = 1 + turn;

		if ((turn % 2 == 0) == first) {
			fill(side->buffer + outbox, length - 1, turn);
			side->buffer[outbox + length - 1] = mark;
			post(side, IBV_WR_RDMA_WRITE, turn, outbox, length);
			expect_success(side->send_cq, turn);
			continue;
		}
		while (__atomic_load_n(&side->buffer[inbox + length - 1], __ATOMIC_ACQUIRE) !=
		       mark) {
			assert_true(now_ms() < deadline);
			sched_yield();
		}
		assert_filled(side->buffer + inbox, length - 1, turn);
		blank(side->buffer + inbox, length);
	}
}

static void watch_memory(int socket, void *first)
{
	struct endpoint *side = make_endpoint(open_node(), &(struct shape){ .size = 128 * KIB });

	play_write_pingpong(connect_over(socket, side, &default_path), *(bool *)first);
	meet(socket);
}

static void the_last_byte_of_a_write_lands_last(void **state)
{
	struct child *child = spawn(watch_memory, &(bool){ false });

	(void)state;
	watch_memory(child->socket, &(bool){ true });
	join(child);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test_both_layouts(edge_sizes_arrive),
		rig_test_both_layouts(random_sizes_arrive_at_every_mtu_and_gid),
		rig_test(all_sizes_arrive_in_a_process_that_makes_no_calls),
		rig_test_both_layouts(every_inline_size_arrives),
		rig_test_both_layouts(inline_data_is_copied_at_once_and_needs_no_key),
		rig_test_both_layouts(lists_are_gathered_and_scattered),
		rig_test_both_layouts(an_empty_write_or_read_needs_no_key),
		rig_test_both_layouts(a_chain_of_mixed_requests_completes_in_order),
		rig_test_both_layouts(a_read_sees_the_write_before_it),
		rig_test_both_layouts(a_fenced_request_waits_for_the_read_before_it),
		rig_test(a_qp_can_talk_to_itself),
		rig_test(the_last_byte_of_a_write_lands_last),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
