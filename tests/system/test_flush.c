/* FLUSH. tests/interop builds this again, with NEWER_VERBS, against headers that have it. */
#include "tests/system/rig/flush.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/vfs.h>

enum {
	BOTH_RIGHTS = IBV_ACCESS_FLUSH_GLOBAL | IBV_ACCESS_FLUSH_PERSISTENT,
	LENGTH = 3 * MTU,
	/* No page of a file is this large, so those at either end are written back apart. */
	FILE_SIZE = 8 << 20,
};

static struct pair flush_pair(unsigned int qp_rights, unsigned int region_rights)
{
	const struct shape shape = {
		.send_ops = IBV_QP_EX_WITH_FLUSH | IBV_QP_EX_WITH_RDMA_WRITE,
		.more_access = region_rights,
	};
	struct path path = default_path;

	path.access |= qp_rights;
	return connect_pair(make_pair(NULL, &shape), &path);
}

static int try_flush(const struct endpoint *from, size_t offset, size_t length, uint8_t placement,
		     uint8_t level)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(from->qp);

	ibv_wr_start(qp);
	qp->wr_id = 7;
	qp->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_flush(qp, from->peer.rkey, from->peer.buffer + offset, length, placement, level);
	return ibv_wr_complete(qp);
}

static void flush(const struct endpoint *from, size_t offset, size_t length, uint8_t placement,
		  uint8_t level)
{
	assert_int_equal(try_flush(from, offset, length, placement, level), 0);
	assert_int_equal(expect_success(from->send_cq, 7).opcode, IBV_WC_FLUSH);
}

static void write_unsignalled(const struct endpoint *from, size_t offset, uint32_t seed)
{
	struct request request;

	fill(from->buffer, LENGTH, seed);
	prepare(&request, from, IBV_WR_RDMA_WRITE, 1, 0, LENGTH);
	request.wr.wr.rdma.remote_addr += offset;
	request.wr.send_flags = 0;
	submit(from, &request);
}

static void each_placement_and_level_follows_the_writes_before_it(void **state)
{
	struct pair pair = flush_pair(BOTH_RIGHTS, BOTH_RIGHTS);
	uint32_t seed = 0;

	(void)state;
	for (int placement = 1; placement <= (IBV_FLUSH_GLOBAL | IBV_FLUSH_PERSISTENT); placement++)
		for (int level = IBV_FLUSH_RANGE; level <= IBV_FLUSH_MR; level++) {
			write_unsignalled(pair.a, 0, ++seed);
			flush(pair.a, 0, LENGTH, placement, level);
			assert_filled(pair.b->buffer, LENGTH, seed);
		}
}

/* The kernel's count for the mapping that starts there. */
static long dirty_kib(const void *mapping)
{
	FILE *maps = fopen("/proc/self/smaps", "re");
	char start[32], line[512];
	bool inside = false;
	long total = 0;

	if (!maps)
		abort();
	(void)snprintf(start, sizeof(start), "%" PRIxPTR "-", (uintptr_t)mapping);
	while (fgets(line, sizeof(line), maps)) {
		const char *dirty = strstr(line, "_Dirty:");

		inside = strstr(line, start) == line || (inside && !strstr(line, "VmFlags:"));
		if (inside && dirty && !strstr(line, "Pss"))
			total += strtol(dirty + strlen("_Dirty:"), NULL, 10);
	}
	(void)fclose(maps);
	return total;
}

static int unmap_file(void *mapping)
{
	return munmap(mapping, FILE_SIZE);
}

static uint8_t *map_file_on_disk(void)
{
	char name[] = "/var/tmp/usnic-flush-XXXXXX";
	int fd = mkostemp(name, O_CLOEXEC);
	struct statfs system;
	uint8_t *mapping;

	assert_int_equal(unlink(name), 0);
	assert_int_equal(ftruncate(fd, FILE_SIZE), 0);
	assert_int_equal(fstatfs(fd, &system), 0);
	mapping = mmap(NULL, FILE_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	close_fd(&fd);
	assert_ptr_not_equal(mapping, MAP_FAILED);
	defer(unmap_file, mapping);
	if (system.f_type == TMPFS_MAGIC) {
		print_message("/var/tmp is in memory, so nothing is ever written back\n");
		skip();
	}
	return mapping;
}

static void persistence_writes_a_mapped_file_back(void **state)
{
	struct pair pair = flush_pair(BOTH_RIGHTS, 0);
	uint8_t *file = map_file_on_disk();

	(void)state;
	/* On demand, so that registering dirties nothing. */
	pair.a->peer.rkey = make_mr(pair.b->node, file, FILE_SIZE,
				    FULL_ACCESS | BOTH_RIGHTS | IBV_ACCESS_ON_DEMAND)
				    ->rkey;
	pair.a->peer.buffer = (uintptr_t)file;
	write_unsignalled(pair.a, 1, 1);
	flush(pair.a, 1, LENGTH, IBV_FLUSH_PERSISTENT, IBV_FLUSH_RANGE);
	assert_int_equal(dirty_kib(file), 0);

	write_unsignalled(pair.a, FILE_SIZE - LENGTH, 2);
	flush(pair.a, 0, 0, IBV_FLUSH_GLOBAL, IBV_FLUSH_MR);
	assert_true(dirty_kib(file) > 0);
	flush(pair.a, 0, 1, IBV_FLUSH_PERSISTENT, IBV_FLUSH_MR);
	assert_int_equal(dirty_kib(file), 0);
	assert_filled(file + FILE_SIZE - LENGTH, LENGTH, 2);
}

static void expect_failure(struct pair pair, size_t length, uint8_t placement,
			   enum ibv_wc_status status)
{
	assert_int_equal(try_flush(pair.a, 0, length, placement, IBV_FLUSH_RANGE), 0);
	expect(pair.a->send_cq, 7, status);
}

static void the_qp_and_the_region_must_allow_the_placement_and_range(void **state)
{
	struct pair pair = flush_pair(BOTH_RIGHTS, BOTH_RIGHTS);

	(void)state;
	expect_failure(pair, pair.b->size + 1, IBV_FLUSH_GLOBAL, IBV_WC_REM_ACCESS_ERR);
	expect_failure(flush_pair(BOTH_RIGHTS, BOTH_RIGHTS), SIZE_MAX, IBV_FLUSH_GLOBAL,
		       IBV_WC_LOC_LEN_ERR);
	expect_failure(flush_pair(BOTH_RIGHTS, IBV_ACCESS_FLUSH_GLOBAL), 1, IBV_FLUSH_PERSISTENT,
		       IBV_WC_REM_ACCESS_ERR);
	expect_failure(flush_pair(IBV_ACCESS_FLUSH_PERSISTENT, BOTH_RIGHTS), 1, IBV_FLUSH_GLOBAL,
		       IBV_WC_REM_INV_REQ_ERR);
}

static void a_flush_that_makes_no_sense_is_refused(void **state)
{
	struct pair pair = flush_pair(BOTH_RIGHTS, BOTH_RIGHTS);
	struct request request;

	(void)state;
	assert_refused(try_flush(pair.a, 0, 1, 0, IBV_FLUSH_RANGE), EINVAL, "ibv_wr_complete",
		       "placement");
	assert_refused(try_flush(pair.a, 0, 1, 4, IBV_FLUSH_RANGE), EINVAL, "ibv_wr_complete",
		       "placement");
	assert_refused(try_flush(pair.a, 0, 1, IBV_FLUSH_GLOBAL, 2), EINVAL, "ibv_wr_complete",
		       "level");
	prepare(&request, pair.a, IBV_WR_FLUSH, 1, 0, 0);
	assert_refused(try_post(pair.a, &request), EINVAL, "ibv_post_send", "ibv_wr_flush");
	flush(pair.a, 0, 0, IBV_FLUSH_GLOBAL, IBV_FLUSH_RANGE);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(each_placement_and_level_follows_the_writes_before_it),
		rig_test(persistence_writes_a_mapped_file_back),
		rig_test(the_qp_and_the_region_must_allow_the_placement_and_range),
		rig_test(a_flush_that_makes_no_sense_is_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
