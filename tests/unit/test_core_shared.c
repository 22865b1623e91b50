/* SRQs and XRC domains in the daemon's core: their numbers, and their entries in the record. */
#include <fcntl.h>

#include "tests/unit/core_fixture.h"

struct search {
	enum ledger_kind kind;
	uint32_t count;
	struct ledger_entry entry;
};

static int note_entry(const struct ledger_entry *entry, void *argument)
{
	struct search *search = argument;

	if (entry->kind == search->kind) {
		search->count++;
		search->entry = *entry;
	}
	return 0;
}

static struct search recorded(const struct fixture *f, enum ledger_kind kind)
{
	struct search search = { .kind = kind };

	assert_int_equal(ledger_read(f->record_path, note_entry, &search, NULL), 0);
	return search;
}

static void test_the_record_follows_an_srq(void **state)
{
	struct fixture *f = *state;
	struct qp_spec spec = usual_spec(f->pd, f->cq);
	struct search found;
	struct qp *qp;

	assert_int_equal(srq_create(&(struct srq_spec){ .pd = f->pd, .size = 5, .max_sge = 3 },
				    &spec.srq, NULL),
			 0);
	assert_int_equal(qp_create(&spec, &qp, NULL), 0);
	assert_int_equal(recorded(f, LEDGER_QP).entry.qp.srqn, spec.srq->tracked.id);
	assert_int_equal(recorded(f, LEDGER_SRQ).entry.srq.size, 8);

	assert_int_equal(srq_resize(spec.srq, 1000, NULL), 0);
	found = recorded(f, LEDGER_SRQ);
	assert_int_equal(found.count, 1);
	assert_int_equal(found.entry.srq.size, 1024);
	assert_int_equal(found.entry.srq.max_sge, 3);
	assert_int_equal(found.entry.srq.pdn, f->pd->tracked.id);
	assert_int_equal(found.entry.srq.offset, spec.srq->region->offset);
	context_destroy(f->context);
	assert_int_equal(recorded(f, LEDGER_SRQ).count, 0);
}

static void test_the_record_follows_a_domain(void **state)
{
	const struct xrcd_file file = { 7, UINT64_C(1) << 40 };
	struct fixture *f = *state;
	struct xrcd *xrcd, *again;
	struct search found;
	struct srq *srq;
	struct qp *qp;

	assert_int_equal(xrcd_open(f->context, file, O_CREAT, &xrcd, NULL), 0);
	assert_int_equal(xrcd_open(f->context, file, 0, &again, NULL), 0);
	assert_int_equal(srq_create(&(struct srq_spec){ f->pd, xrcd, f->cq, 1, 1 }, &srq, NULL), 0);
	assert_int_equal(
		qp_create(&(struct qp_spec){ .type = IBV_QPT_XRC_RECV, .xrcd = again }, &qp, NULL),
		0);
	found = recorded(f, LEDGER_XRCD);
	assert_int_equal(found.count, 1);
	assert_int_equal(found.entry.xrcd.opens, 2);
	assert_int_equal(found.entry.xrcd.file_inode, file.inode);
	assert_int_equal(recorded(f, LEDGER_QP).entry.qp.pdn, found.entry.xrcd.pdn);
	assert_int_equal(recorded(f, LEDGER_QP).entry.qp.xrcdn, found.entry.id);
	assert_int_equal(recorded(f, LEDGER_SRQ).entry.srq.xrcdn, found.entry.id);
	assert_int_equal(recorded(f, LEDGER_SRQ).entry.srq.cqn, f->cq->tracked.id);

	assert_int_equal(xrcd_close(again, NULL), 0);
	assert_int_equal(recorded(f, LEDGER_XRCD).entry.xrcd.opens, 1);
	context_destroy(f->context);
	assert_int_equal(recorded(f, LEDGER_XRCD).count, 0);
	assert_int_equal(recorded(f, LEDGER_PD).count, 0);
}

static void test_srq_numbers_fit_in_a_packet(void **state)
{
	struct fixture *f = *state;
	const struct srq_spec spec = { .pd = f->pd, .size = 1 };
	struct srq *last, *next;

	f->core.trackers[SCHEMA_SRQ].next_id = SRQN_MASK;
	assert_int_equal(srq_create(&spec, &last, NULL), 0);
	assert_int_equal(srq_create(&spec, &next, NULL), 0);
	assert_int_equal(last->tracked.id, SRQN_MASK);
	assert_int_equal(next->tracked.id, 1);
}

static void test_another_user_learns_nothing_from_a_file(void **state)
{
	const struct xrcd_file file = { 7, 8 };
	struct fixture *f = *state;
	struct owner stranger = { .pid = 1, .uid = FIXTURE_UID + 1 };
	struct context *context;
	struct xrcd *xrcd;

	assert_int_equal(xrcd_open(f->context, file, O_CREAT, &xrcd, NULL), 0);
	assert_int_equal(context_create(f->device, &stranger, &context, NULL), 0);
	assert_int_equal(xrcd_open(context, file, 0, &xrcd, NULL), -EAGAIN);
	assert_int_equal(xrcd_open(context, file, O_CREAT | O_EXCL, &xrcd, NULL), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		FIXTURE_TEST(test_the_record_follows_an_srq),
		FIXTURE_TEST(test_the_record_follows_a_domain),
		FIXTURE_TEST(test_srq_numbers_fit_in_a_packet),
		FIXTURE_TEST(test_another_user_learns_nothing_from_a_file),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
