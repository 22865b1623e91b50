#include "tests/system/rig/direct.h"

#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

enum hold hold;
static int hold_socket;
uint64_t placed;

static long write_when_held(int fd, const struct iovec *pieces, int count, off_t address)
{
	const enum hold how = hold;
	struct iovec copy[3];
	long written;

	hold = NOT_HELD;
	assert_in_range(count, 1, ARRAY_SIZE(copy));
	memcpy(copy, pieces, count * sizeof(*pieces));
	if (how == STOPPED_BEFORE || how == KILLED)
		raise(how == KILLED ? SIGKILL : SIGSTOP);
	if (how == SLOW_INSIDE || how == STUCK)
		tell(hold_socket, "", 1);
	if (how == SLOW_INSIDE)
		sleep_ms(QUIET_MS);
	if (how == STUCK)
		meet(hold_socket);
	written = pwritev(fd, how == SLOW_INSIDE ? copy : pieces, count, address);
	placed += written > 0;
	if (how == STOPPED_AFTER)
		raise(SIGSTOP);
	return written;
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
__attribute__((no_sanitize("address"))) long syscall(long number, ...)
{
	static long (*_Atomic real)(long, ...);
	long words[6];
	va_list list;

	va_start(list, number);
	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		words[i] = va_arg(list, long);
	va_end(list);
	if (number == SYS_pwritev)
		return write_when_held((int)words[0], (const struct iovec *)words[1], (int)words[2],
				       words[3]);
	if (!real)
		real = (long (*)(long, ...))dlsym(RTLD_NEXT, "syscall");
	return real(number, words[0], words[1], words[2], words[3], words[4], words[5]);
}

struct endpoint *connect_to_other(int socket, const struct shape *shape)
{
	struct path path = default_path;

	/* A QP that has gone is soon found out. */
	path.timeout = 8;
	path.retry_cnt = 1;
	hold_socket = socket;
	return connect_over(socket, make_endpoint(open_node(), shape), &path);
}

enum ibv_wc_status write_alone(const struct endpoint *from, size_t offset, size_t length)
{
	usleep(PAUSE_US);
	post(from, IBV_WR_RDMA_WRITE, 0, offset, length);
	return next_completion(from->send_cq).status;
}

void obtain_lease(const struct endpoint *from)
{
	const int64_t deadline = now_ms() + PATIENCE_MS;

	for (const uint64_t before = placed; placed == before;) {
		assert_int_equal(write_alone(from, 0, WORD), IBV_WC_SUCCESS);
		assert_true(now_ms() < deadline);
	}
}

/* Whether one process may open the memory of another that is not its descendant. */
static bool yama_allows_it(void)
{
	FILE *file = fopen("/proc/sys/kernel/yama/ptrace_scope", "re");
	int scope = file ? fgetc(file) : '0';

	if (file)
		fclose(file);
	return scope == '0' || (geteuid() == 0 && scope != '3');
}

static void the_kernel_allows_direct_writes(void **state)
{
	(void)state;
	print_message("kernel.yama.ptrace_scope forbids them\n");
	skip();
}

int run_direct_tests(const struct CMUnitTest *tests, size_t count)
{
	const struct CMUnitTest forbidden[] = { rig_test(the_kernel_allows_direct_writes) };

	if (!yama_allows_it())
		return cmocka_run_group_tests(forbidden, NULL, NULL);
	return _cmocka_run_group_tests("tests", tests, count, NULL, NULL);
}
