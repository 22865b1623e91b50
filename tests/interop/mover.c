/*
 * Moves data between two hosts by sends, writes and reads of random lengths, and checks each byte.
 *
 *     mover TIMEOUT MIB -p PORT [HOST]
 */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/interop/meeting.h"

/* A round has so many messages of each kind, each in a cell of its own. */
#define CELL (256 * KIB)
enum {
	PER_KIND = 8,
	KINDS = 3,
	CELLS = KINDS * PER_KIND,
	/* The empty message that hands the turn to the other side. */
	TURN = CELLS,
};

static const enum ibv_wr_opcode opcodes[KINDS] = { IBV_WR_SEND, IBV_WR_RDMA_WRITE,
						   IBV_WR_RDMA_READ };

static struct path path;
static uint64_t goal;
static struct meeting meeting;

static enum ibv_wr_opcode opcode_of(size_t cell)
{
	return opcodes[cell % KINDS];
}

/* No two words of a run are alike. */
static uint64_t word_at(uint64_t round, size_t index)
{
	return (round << 32 | index) * UINT64_C(0x9e3779b97f4a7c15) + 1;
}

static void write_cell(const struct endpoint *self, uint64_t round, size_t cell, size_t length)
{
	uint64_t *words = (uint64_t *)self->buffer;
	size_t first = cell * CELL / sizeof(*words);

	for (size_t i = first; i <= first + length / sizeof(*words); i++)
		words[i] = word_at(round, i);
}

static void check_cell(const struct endpoint *self, uint64_t round, size_t cell, size_t length)
{
	const uint64_t *words = (const uint64_t *)self->buffer;
	size_t first = cell * CELL / sizeof(*words);
	size_t end = first + length / sizeof(*words);
	uint64_t tail = word_at(round, end);
	uint64_t differences = 0;

	for (size_t i = first; i < end; i++)
		differences |= words[i] ^ word_at(round, i);
	assert_int_equal(differences, 0);
	assert_memory_equal(&words[end], &tail, length % sizeof(*words));
}

static void write_cells(const struct endpoint *self, uint64_t round, const size_t *lengths)
{
	for (size_t cell = 0; cell < CELLS; cell++)
		if ((opcode_of(cell) == IBV_WR_RDMA_READ) != meeting.is_client)
			write_cell(self, round, cell, lengths[cell]);
}

static void check_cells(const struct endpoint *self, uint64_t round, const size_t *lengths)
{
	for (size_t cell = 0; cell < CELLS; cell++)
		if ((opcode_of(cell) == IBV_WR_RDMA_READ) == meeting.is_client)
			check_cell(self, round, cell, lengths[cell]);
}

static struct ibv_wc await(struct ibv_cq *cq, uint64_t wr_id)
{
	struct ibv_wc wc = sleep_for_completion(cq);

	assert_int_equal(wc.status, IBV_WC_SUCCESS);
	assert_int_equal(wc.wr_id, wr_id);
	return wc;
}

static void ask(const struct endpoint *self, uint64_t round, const size_t *lengths)
{
	post_recv(self, TURN, 0, 0);
	write_cells(self, round, lengths);
	await(self->recv_cq, TURN);
	for (size_t cell = 0; cell < CELLS; cell++)
		post(self, opcode_of(cell), cell, cell * CELL, lengths[cell]);
	for (size_t cell = 0; cell < CELLS; cell++)
		await(self->send_cq, cell);
	post(self, IBV_WR_SEND, TURN, 0, 0);
	check_cells(self, round, lengths);
	await(self->send_cq, TURN);
}

static void serve(const struct endpoint *self, uint64_t round, const size_t *lengths)
{
	write_cells(self, round, lengths);
	for (size_t cell = 0; cell < CELLS; cell += KINDS)
		post_recv(self, cell, cell * CELL, CELL);
	post_recv(self, TURN, 0, 0);
	post(self, IBV_WR_SEND, TURN, 0, 0);
	await(self->send_cq, TURN);
	for (size_t cell = 0; cell < CELLS; cell += KINDS)
		assert_int_equal(await(self->recv_cq, cell).byte_len, lengths[cell]);
	await(self->recv_cq, TURN);
	check_cells(self, round, lengths);
}

static void every_byte_arrives(void **state)
{
	struct node *node = open_node();
	struct ibv_comp_channel *channel = make_channel(node);
	const struct shape shape = { .size = CELLS * CELL,
				     .send_cq = make_cq(node, 2 * CELLS, channel),
				     .channel = channel };
	struct endpoint *self = make_endpoint(node, &shape);
	int fd = meeting_join(&meeting);
	uint64_t moved = 0;
	uint64_t seed = 1;
	int64_t start;

	(void)state;
	tell(fd, &self->self, sizeof(self->self));
	assert_int_equal(recv(fd, &self->peer, sizeof(self->peer), MSG_WAITALL),
			 sizeof(self->peer));
	raise_to(self, &path, IBV_QPS_RTS);
	meet(fd);
	start = now_ms();
	for (uint64_t round = 0; moved < goal; round++) {
		size_t lengths[CELLS];

		for (size_t cell = 0; cell < CELLS; cell++) {
			lengths[cell] = next_random(&seed) % CELL;
			moved += lengths[cell];
		}
		(meeting.is_client ? ask : serve)(self, round, lengths);
	}
	meet(fd);
	close(fd);
	printf("moved %zu MiB in %d ms\n", (size_t)(moved / MIB), (int)(now_ms() - start));
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = { rig_test(every_byte_arrives) };

	if (argc < 3 || !meeting_parse(argc - 3, argv + 3, &meeting)) {
		fputs("usage: mover TIMEOUT MIB -p PORT [HOST]\n", stderr);
		return EXIT_FAILURE;
	}
	path = default_path;
	path.timeout = strtoul(argv[1], NULL, 10);
	goal = strtoul(argv[2], NULL, 10) * MIB;
	return cmocka_run_group_tests(tests, NULL, NULL);
}
