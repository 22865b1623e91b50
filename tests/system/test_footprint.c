/* What the device costs a program in descriptors, wake-ups and system calls. */
#include "tests/system/rig/rig.h"

#include <glob.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static void connect_thousands(int socket, void *argument)
{
	enum {
		PAIRS = 1000
	};
	const struct rlimit limit = { 1024, 1024 };
	const struct shape shape = { .depth = 2, .size = MTU };
	struct pair *pairs = scratch(PAIRS * sizeof(*pairs));
	struct node *left, *right;

	(void)socket;
	(void)argument;
	assert_return_code(setrlimit(RLIMIT_NOFILE, &limit), errno);
	left = open_node();
	right = open_node();
	for (int i = 0; i < PAIRS; i++)
		pairs[i] = connect_pair(
			pair_of(make_endpoint(left, &shape), make_endpoint(right, &shape)),
			&default_path);
	for (int i = 0; i < PAIRS; i++)
		assert_delivers(pairs[i].a, pairs[i].b);
}

static void the_open_file_limit_does_not_bound_qps(void **state)
{
	(void)state;
	join(spawn(connect_thousands, NULL));
}

/* Of every thread but the first, which is the caller and comes with switches of its own. */
static long background_switches(void)
{
	long total = 0;
	glob_t tasks;

	assert_int_equal(glob("/proc/self/task/*/status", 0, NULL, &tasks), 0);
	for (char **path = tasks.gl_pathv; *path; path++)
		if (status_field(*path, "Pid") != getpid())
			total += status_field(*path, "voluntary_ctxt_switches") +
				 status_field(*path, "nonvoluntary_ctxt_switches");
	globfree(&tasks);
	return total;
}

static void nothing_runs_while_idle(void **state)
{
	const int64_t deadline = now_ms() + PATIENCE_MS;
	struct pair pair = connected_pair(state, NULL);
	long switches;
	clock_t cpu;

	assert_delivers(pair.a, pair.b);
	post_recv(pair.a, 1, 0, 8);
	/* Timers may still be running out at first. The window would catch one that ticks each
	 * second. */
	do {
		assert_true(now_ms() < deadline);
		sleep_ms(100);
		switches = background_switches();
		cpu = clock();
		sleep_ms(1100);
	} while (clock() - cpu > CLOCKS_PER_SEC / 50 || background_switches() != switches);
	assert_delivers(pair.a, pair.b);
}

enum {
	CLEAN_RUN = 200,
	NO_LISTENER_YET = -2
};

struct audit {
	const struct endpoint *endpoint;
	atomic_int listener;
	atomic_long calls;
	atomic_bool done;
};

/* Keeps the calling thread to the @rank-th of the CPUs that it may use. */
static void pin(int rank)
{
	cpu_set_t set;
	int cpu = 0;

	assert_return_code(sched_getaffinity(0, sizeof(set), &set), errno);
	while (!CPU_ISSET(cpu, &set) || rank-- > 0)
		cpu++;
	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	assert_return_code(sched_setaffinity(0, sizeof(set), &set), errno);
}

/* Waits with no system call of its own. */
static struct ibv_wc spin(struct ibv_cq *cq)
{
	int64_t deadline = 0;
	struct ibv_wc wc;

	for (unsigned int spins = 1; ibv_poll_cq(cq, 1, &wc) == 0; spins++) {
		if (spins % 100000 == 0) {
			deadline = deadline ?: now_ms() + PATIENCE_MS;
			assert_true(now_ms() < deadline);
		}
	}
	assert_int_equal(wc.status, IBV_WC_SUCCESS);
	return wc;
}

/* Answers each message, until an empty one comes. */
static void reflect(int socket, void *argument)
{
	struct endpoint *at = connect_over(socket, make_endpoint(open_node(), NULL), &default_path);

	(void)argument;
	pin(1);
	post_recv(at, 0, 0, 8);
	while (spin(at->recv_cq).byte_len > 0) {
		post_recv(at, 0, 0, 8);
		post(at, IBV_WR_SEND, 0, 0, 8);
		spin(at->send_cq);
	}
}

/* From now on, each system call of this thread waits for the holder of the returned descriptor. */
static int report_system_calls(void)
{
	struct sock_filter always = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF);
	struct sock_fprog program = { .len = 1, .filter = &always };

	assert_return_code(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), errno);
	return syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER,
		       &program);
}

static void count_system_call(struct audit *audit)
{
	struct seccomp_notif_resp response = { .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE };
	struct seccomp_notif call = { 0 };

	if (ioctl(audit->listener, SECCOMP_IOCTL_NOTIF_RECV, &call) < 0)
		return;
	audit->calls++;
	response.id = call.id;
	ioctl(audit->listener, SECCOMP_IOCTL_NOTIF_SEND, &response);
}

/*
 * A peer that loses its CPU has to be woken, so on a busy machine some calls are right. But a
 * call for each message would leave no unbroken run of round trips without one.
 */
static void seek_clean_run(struct audit *audit)
{
	const int64_t deadline = now_ms() + 2 * PATIENCE_MS;
	const struct endpoint *from = audit->endpoint;
	long before = audit->calls;

	getppid();
	assert_true(audit->calls > before);
	do {
		assert_true(now_ms() < deadline);
		before = audit->calls;
		for (int i = 0; i < CLEAN_RUN && audit->calls == before; i++) {
			post_recv(from, 0, 64, 8);
			post(from, IBV_WR_SEND, 0, 0, 8);
			spin(from->recv_cq);
			spin(from->send_cq);
		}
	} while (audit->calls != before);
}

static void audited_thread(unsigned int index, void *argument)
{
	struct audit *audit = argument;

	(void)index;
	pin(0);
	audit->listener = report_system_calls();
	assert_return_code(audit->listener, errno);
	seek_clean_run(audit);
	audit->done = true;
}

static void auditing_thread(unsigned int index, void *argument)
{
	struct audit *audit = argument;

	(void)index;
	while (audit->listener == NO_LISTENER_YET)
		sleep_ms(1);
	for (;;) {
		struct pollfd watch = { .fd = audit->listener, .events = POLLIN };

		/* The other thread makes its last calls as it ends, and then the listener hangs up.
		 */
		if (poll(&watch, 1, 1000) == 1 && watch.revents & POLLIN)
			count_system_call(audit);
		else if (audit->done)
			return;
	}
}

static void posting_and_polling_make_no_system_call(void **state)
{
	struct audit audit = { .listener = NO_LISTENER_YET };
	struct team *auditor;
	struct child *child;
	cpu_set_t cpus;

	(void)state;
	assert_return_code(sched_getaffinity(0, sizeof(cpus), &cpus), errno);
	if (CPU_COUNT(&cpus) < 2) {
		print_message("two processes can poll at once only on two CPUs\n");
		skip();
		return;
	}
	child = spawn(reflect, NULL);
	audit.endpoint =
		connect_over(child->socket, make_endpoint(open_node(), NULL), &default_path);
	auditor = start_threads(1, auditing_thread, &audit);
	join_threads(start_threads(1, audited_thread, &audit));
	join_threads(auditor);
	close(audit.listener);
	post(audit.endpoint, IBV_WR_SEND, 0, 0, 0);
	expect_success(audit.endpoint->send_cq, 0);
	join(child);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(the_open_file_limit_does_not_bound_qps),
		rig_test(nothing_runs_while_idle),
		rig_test(posting_and_polling_make_no_system_call),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
