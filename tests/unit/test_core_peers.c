/* What a dump says about an SRD QP's table of peers that is sound, changing, or scribbled over. */
#include "proto/srd.h"
#include "tests/unit/core_fixture.h"
#include "tests/unit/seeded.h"

#define A(id) USNIC_ATTR_##id

static int setup(void **state)
{
	struct device_settings settings = device_defaults;

	settings.type = USNIC_DEVICE_EFA;
	*state = fixture_create(&settings);
	return 0;
}

static struct qp *new_srd_qp(struct fixture *f)
{
	struct qp_spec spec = usual_spec(f->pd, f->cq);
	struct qp *qp = NULL;

	spec.type = IBV_QPT_DRIVER;
	assert_int_equal(qp_create(&spec, &qp, NULL), 0);
	return qp;
}

static void publish(const struct qp *qp, const struct srd_peer_table *table)
{
	struct qp_layout layout = qp_layout_of(&qp->capacity);

	assert_true(srd_region_size(&layout) <= region_size(qp->region));
	poke(qp->tracked.context, qp->region, srd_table_offset(&layout), table, sizeof(*table));
}

static uint64_t number(const struct field *nest, enum usnic_attribute attribute)
{
	return field_number(nest, attribute, UINT64_MAX);
}

static unsigned int count_peers(const struct field *seen)
{
	const struct field *field;
	unsigned int count = 0;

	record_for_each(field, seen)
		count += field->attribute == A(PEER);
	return count;
}

static const struct srd_peer_table one_peer = {
	.peers = 300,
	.rows_used = 2,
	.rows[1] = { .serial = 1, .qpn = 77, .gid.raw[15] = 9, .state = SRD_PEER_ACTIVE,
		     .path_count = 8, .paths_down = 0x81, .messages = 3, .window = 4,
		     .in_flight = 5, .rtt_us = 6, .rnr_retries = 7, .sent = UINT64_C(1) << 40,
		     .resent = 9, },
	.rows[2] = { .serial = 2 },
};

static void test_used_rows_are_shown_to_their_owner_alone(void **state)
{
	static const uint64_t expected[][2] = {
		{ A(RQPN), 77 },
		{ A(PEER_STATE), SRD_PEER_ACTIVE },
		{ A(PEER_PATHS), 8 },
		{ A(PEER_PATHS_DOWN), 2 },
		{ A(PEER_MESSAGES), 3 },
		{ A(SEND_WINDOW), 4 },
		{ A(PEER_IN_FLIGHT), 5 },
		{ A(RTT_US), 6 },
		{ A(PEER_RNR_RETRIES), 7 },
		{ A(PEER_SENT), UINT64_C(1) << 40 },
		{ A(PEER_RESENT), 9 },
	};
	struct fixture *f = *state;
	struct qp *qp = new_srd_qp(f);
	const struct field *seen, *peer;

	publish(qp, &one_peer);
	seen = look_at(f, &qp->tracked, FIXTURE_UID);
	assert_int_equal(number(seen, A(PEER_COUNT)), 300);
	assert_int_equal(count_peers(seen), 1);
	peer = field_find(seen, A(PEER));
	assert_memory_equal(field_data(peer, A(DGID)), &one_peer.rows[1].gid,
			    sizeof(union ibv_gid));
	for (size_t i = 0; i < ARRAY_SIZE(expected); i++)
		assert_int_equal(number(peer, expected[i][0]), expected[i][1]);
	assert_int_equal(count_peers(look_at(f, &qp->tracked, FIXTURE_UID + 1)), 0);
}

/* If set, this QP's row goes to another peer just as it is copied. */
static const struct qp *changing;

__typeof__(pread) __real_pread, __wrap_pread;

ssize_t __wrap_pread(int fd, void *data, size_t size, off_t offset)
{
	ssize_t result = __real_pread(fd, data, size, offset);
	const struct srd_peer_row *row = data;
	static struct srd_peer_table next;

	if (changing && size == sizeof(*row) && row->qpn == one_peer.rows[1].qpn) {
		memcpy(&next, &one_peer, sizeof(next));
		next.rows[1].serial++;
		publish(changing, &next);
		changing = NULL;
	}
	return result;
}

static void test_a_row_that_changes_hands_is_left_out(void **state)
{
	struct fixture *f = *state;
	struct qp *qp = new_srd_qp(f);

	publish(qp, &one_peer);
	changing = qp;
	assert_int_equal(count_peers(look_at(f, &qp->tracked, 0)), 0);
	assert_int_equal(count_peers(look_at(f, &qp->tracked, 0)), 1);
}

static void test_a_scribbled_table_gives_sane_figures(void **state)
{
	static struct srd_peer_table table;
	struct fixture *f = *state;
	struct qp *qp = new_srd_qp(f);
	uint64_t seed = 1;

	for (int round = 0; round < 20; round++) {
		const struct field *seen, *peer;

		random_fill(&seed, &table, sizeof(table));
		for (size_t i = 0; round % 2 && i < SRD_PEER_ROWS; i++)
			table.rows[i].state = SRD_PEER_IDLE;
		publish(qp, &table);
		seen = look_at(f, &qp->tracked, 0);
		assert_in_range(count_peers(seen), round % 2 * SRD_PEER_ROWS, SRD_PEER_ROWS);
		record_for_each(peer, seen) {
			if (peer->attribute != A(PEER))
				continue;
			assert_non_null(
				schema_value_name(A(PEER_STATE), number(peer, A(PEER_STATE))));
			assert_in_range(number(peer, A(RQPN)), 0, QPN_MASK);
			assert_in_range(number(peer, A(PEER_PATHS)),
					number(peer, A(PEER_PATHS_DOWN)), SRD_PATHS_MAX);
		}
	}
}

#define PEER_TEST(test) cmocka_unit_test_setup_teardown(test, setup, fixture_teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		PEER_TEST(test_used_rows_are_shown_to_their_owner_alone),
		PEER_TEST(test_a_row_that_changes_hands_is_left_out),
		PEER_TEST(test_a_scribbled_table_gives_sane_figures),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
