/* The calls of the replacement library that need no device. */
#include "client/verbs/abi/exports.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

static void values_without_a_name_are_unknown(void **state)
{
	(void)state;
	assert_string_equal(ibv_wc_status_str(IBV_WC_REM_ACCESS_ERR), "remote access error");
	assert_string_equal(ibv_wc_status_str(1000), "unknown");
	assert_string_equal(ibv_node_type_str(IBV_NODE_UNKNOWN), "unknown");
	assert_string_equal(ibv_wr_opcode_str(IBV_WR_RDMA_READ), "rdma-read");
	assert_string_equal(ibv_wr_opcode_str(12), "unknown");
}

static void rates_convert_both_ways(void **state)
{
	(void)state;
	for (int rate = IBV_RATE_2_5_GBPS; rate <= IBV_RATE_600_GBPS; rate++)
		assert_int_equal(mbps_to_ibv_rate(ibv_rate_to_mbps(rate)), rate);
	assert_int_equal(ibv_rate_to_mbps(IBV_RATE_100_GBPS), 103125);
	assert_int_equal(mbps_to_ibv_rate(1), IBV_RATE_MAX);
	assert_int_equal(mult_to_ibv_rate(-1), IBV_RATE_MAX);
}

static void sysfs_files_are_read_as_strings(void **state)
{
	char text[6];

	(void)state;
	assert_int_equal(ibv_read_sysfs_file("/proc/sys/kernel", "ostype", text, 6), 5);
	assert_string_equal(text, "Linux");
	assert_int_equal(ibv_read_sysfs_file("/proc/sys/kernel", "ostype", text, 5), -1);
	assert_int_equal(ibv_read_sysfs_file("", "proc/sys/kernel/ostype", text, 6), -1);
	assert_int_equal(ibv_read_sysfs_file("/proc", "absent", text, 6), -1);
	assert_int_equal(errno, ENOENT);

	setenv("SYSFS_PATH", "/elsewhere//", 1);
	assert_string_equal(ibv_get_sysfs_path(), "/elsewhere");
}

static void fork_needs_no_preparation(void **state)
{
	assert_int_equal(ibv_fork_init(), 0);
	assert_int_equal(ibv_is_fork_initialized(), IBV_FORK_UNNEEDED);
	assert_int_equal(ibv_dontfork_range(state, 1), 0);
	assert_int_equal(ibv_dofork_range(state, 1), 0);
}

static void kernel_structures_are_converted(void **state)
{
	struct ib_uverbs_qp_attr kernel = { .sq_psn = 1,
					    .max_recv_sge = 2,
					    .alt_ah_attr.grh.dgid[15] = 3 };
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RTR };
	struct ib_user_path_rec path, back = { 0 };
	struct ibv_sa_path_rec record;

	(void)state;
	ibv_copy_qp_attr_from_kern(&attr, &kernel);
	assert_int_equal(attr.qp_state, IBV_QPS_RTR);
	assert_int_equal(attr.sq_psn, 1);
	assert_int_equal(attr.cap.max_recv_sge, 2);
	assert_int_equal(attr.alt_ah_attr.grh.dgid.raw[15], 3);

	for (size_t i = 0; i < sizeof(path); i++)
		((uint8_t *)&path)[i] = i + 1;
	path.mtu = IBV_MTU_1024;
	ibv_copy_path_rec_from_kern(&record, &path);
	ibv_copy_path_rec_to_kern(&back, &record);
	assert_memory_equal(&back, &path, sizeof(path));
}

#define assert_unsupported(failed)                                                                 \
	(errno = 0, assert_true(failed), assert_int_equal(errno, EOPNOTSUPP))

static void unsupported_calls_fail_in_their_own_convention(void **state)
{
	(void)state;
	assert_unsupported(ibv_import_device(-1) == NULL);
	assert_unsupported(ibv_query_ece(NULL, NULL) == EOPNOTSUPP);
	assert_unsupported(rsocket(AF_INET, SOCK_STREAM, 0) == -1);
	assert_unsupported(efadv_query_cq(NULL, NULL, 0) == EOPNOTSUPP);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(values_without_a_name_are_unknown),
		cmocka_unit_test(rates_convert_both_ways),
		cmocka_unit_test(sysfs_files_are_read_as_strings),
		cmocka_unit_test(fork_needs_no_preparation),
		cmocka_unit_test(kernel_structures_are_converted),
		cmocka_unit_test(unsupported_calls_fail_in_their_own_convention),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
