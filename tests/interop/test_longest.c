/* Messages of 2 GiB, which at the smallest MTU take half of all PSNs. Needs 4 GiB of memory. */
#include "tests/system/rig/rig.h"

#define LONGEST (2048 * MIB)

/* Every word says where it is, and of which message. */
static void number_words(uint8_t *bytes, uint64_t message)
{
	for (size_t i = 0; i < LONGEST / sizeof(uint64_t); i++)
		((uint64_t *)bytes)[i] = message << 32 | i;
}

static void the_longest_messages_arrive_and_a_longer_one_fails(void **state)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND, IBV_WR_RDMA_WRITE_WITH_IMM,
						      IBV_WR_RDMA_READ };
	struct pair pair = make_pair(state, &(struct shape){ .size = LONGEST + MTU });
	struct path path = default_path;

	path.mtu = IBV_MTU_256;
	connect_pair(pair, &path);
	for (size_t i = 0; i < ARRAY_SIZE(opcodes); i++) {
		bool reading = opcodes[i] == IBV_WR_RDMA_READ;

		number_words(reading ? pair.b->buffer : pair.a->buffer, i);
		if (!reading)
			post_recv(pair.b, i, 0, pair.b->size);
		post(pair.a, opcodes[i], i, 0, LONGEST);
		assert_int_equal(expect_success(pair.a->send_cq, i).byte_len, LONGEST);
		if (!reading)
			assert_int_equal(expect_success(pair.b->recv_cq, i).byte_len, LONGEST);
		assert_int_equal(memcmp(pair.a->buffer, pair.b->buffer, LONGEST), 0);
	}
	post(pair.a, IBV_WR_RDMA_WRITE, 9, 0, LONGEST + 1);
	expect(pair.a->send_cq, 9, IBV_WC_LOC_LEN_ERR);
	assert_blank(pair.a->buffer + LONGEST, MTU);
	assert_blank(pair.b->buffer + LONGEST, MTU);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(the_longest_messages_arrive_and_a_longer_one_fails),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
