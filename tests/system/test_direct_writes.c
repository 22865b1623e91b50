/*
 * Small writes that their initiator places itself. The case is the target, and makes no calls; a
 * child is the initiator. This program stands in for syscall(), to count the library's writes and
 * to hold one up at a chosen point.
 */
#include "tests/system/rig/groups.h"

#include <dlfcn.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
	WORD = sizeof(uint64_t),
	WRITE_MAX = 256,
	ENOUGH = 40,
	/* Long enough for the target's progress thread to fall asleep. */
	PAUSE_US = 100,
	NOBODY = 65534,
};

/* What becomes of the initiator at its next direct write. */
static enum hold {
	NOT_HELD,
	STOPPED_BEFORE,
	STOPPED_AFTER,
	/* As if it had lost its CPU in the kernel, which has read the gate by then. */
	SLOW_INSIDE,
	STUCK,
	KILLED,
} hold;
static int hold_socket;
static uint64_t placed;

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

static struct endpoint *connect_to_other(int socket, const struct shape *shape)
{
	struct path path = default_path;

	/* A QP that has gone is soon found out. */
	path.timeout = 8;
	path.retry_cnt = 1;
	hold_socket = socket;
	return connect_over(socket, make_endpoint(open_node(), shape), &path);
}

static enum ibv_wc_status write_alone(const struct endpoint *from, size_t offset, size_t length)
{
	usleep(PAUSE_US);
	post(from, IBV_WR_RDMA_WRITE, 0, offset, length);
	return next_completion(from->send_cq).status;
}

/* Returns just after a direct write. */
static void obtain_lease(const struct endpoint *from)
{
	const int64_t deadline = now_ms() + PATIENCE_MS;

	for (const uint64_t before = placed; placed == before;) {
		assert_int_equal(write_alone(from, 0, WORD), IBV_WC_SUCCESS);
		assert_true(now_ms() < deadline);
	}
}

static uint64_t counter(const char *name)
{
	char key[64];
	const char *at;

	(void)snprintf(key, sizeof(key), "\"%s\":", name);
	at = strstr(ASK(NULL, "stat", "show", "usnic0"), key);
	assert_non_null(at);
	return at ? strtoull(at + strlen(key), NULL, 10) : 0;
}

struct tally {
	uint64_t writes;
	uint64_t bytes;
	uint64_t placed;
};

/* Each ends at WRITE_MAX, and all of its bytes are its length less one. */
static void write_growing(int socket, void *unused)
{
	struct endpoint *from = connect_to_other(socket, NULL);
	struct tally tally = { 0 };

	(void)unused;
	while (placed < ENOUGH) {
		for (size_t length = 1; length <= WRITE_MAX; length++) {
			memset(from->buffer, (int)length - 1, WRITE_MAX);
			assert_int_equal(write_alone(from, WRITE_MAX - length, length), 0);
			tally.writes++;
			tally.bytes += length;
		}
	}
	tally.placed = placed;
	tell(socket, &tally, sizeof(tally));
	meet(socket);
}

static void writes_are_placed_and_counted(void **state)
{
	const int64_t deadline = now_ms() + PATIENCE_MS;
	const struct tally before = { counter("rx_write_requests"), counter("rcvd_bytes"),
				      counter("direct_writes") };
	struct child *child = spawn(write_growing, NULL);
	struct endpoint *target = connect_to_other(child->socket, NULL);
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;
	struct tally tally;

	(void)state;
	hear(child->socket, &tally, sizeof(tally));
	for (size_t i = 0; i < WRITE_MAX; i++)
		assert_int_equal(target->buffer[i], WRITE_MAX - 1);
	assert_blank(target->buffer + WRITE_MAX, WRITE_MAX);
	/* With no call by the target. */
	while (counter("rx_write_requests") != before.writes + tally.writes)
		assert_true(now_ms() < deadline);
	assert_int_equal(counter("rcvd_bytes"), before.bytes + tally.bytes);
	assert_int_equal(counter("direct_writes"), before.placed + tally.placed);
	assert_int_equal(ibv_query_qp(target->qp, &attr, IBV_QP_RQ_PSN, &init), 0);
	assert_int_equal(attr.rq_psn, (target->peer.psn + tally.writes) & 0xffffff);
	meet(child->socket);
	join(child);
}

static void write_rounds(int socket, void *unused)
{
	struct endpoint *from = connect_to_other(socket, NULL);
	uint64_t *words = (uint64_t *)from->buffer;

	(void)unused;
	for (uint64_t round = 1; words[0] != UINT64_MAX; round++) {
		for (size_t i = 0; i < WRITE_MAX / WORD; i++)
			words[i] = placed < ENOUGH ? round : UINT64_MAX;
		assert_int_equal(write_alone(from, 0, WRITE_MAX), IBV_WC_SUCCESS);
	}
}

static void the_last_word_lands_last(void **state)
{
	const int64_t deadline = now_ms() + PATIENCE_MS;
	struct child *child = spawn(write_rounds, NULL);
	struct endpoint *target = make_endpoint(open_node(), NULL);
	_Atomic uint64_t *words = (_Atomic uint64_t *)target->buffer;
	uint64_t last = 0;

	(void)state;
	memset(target->buffer, 0, WRITE_MAX);
	connect_over(child->socket, target, &default_path);
	while (last != UINT64_MAX) {
		last = words[WRITE_MAX / WORD - 1];
		for (size_t i = 0; i < WRITE_MAX / WORD; i++)
			assert_true(words[i] >= last);
		assert_true(now_ms() < deadline);
	}
	join(child);
}

static void write_behind_others(int socket, void *unused)
{
	static const enum ibv_wr_opcode earlier[] = { IBV_WR_RDMA_WRITE, IBV_WR_SEND,
						      IBV_WR_RDMA_WRITE_WITH_IMM };
	struct endpoint *from = connect_to_other(socket, NULL);
	struct request later;

	(void)unused;
	meet(socket);
	for (uint32_t round = 0; round < 4 * ARRAY_SIZE(earlier); round++) {
		obtain_lease(from);
		fill(from->buffer, KIB, round);
		fill(from->buffer + KIB, WORD, ~round);
		post(from, earlier[round % ARRAY_SIZE(earlier)], 1, 0, KIB);
		prepare(&later, from, IBV_WR_RDMA_WRITE, 2, KIB, WORD);
		later.wr.wr.rdma.remote_addr = from->peer.buffer;
		submit(from, &later);
		expect_success(from->send_cq, 1);
		expect_success(from->send_cq, 2);
		post(from, IBV_WR_RDMA_READ, 3, 0, WORD);
		expect_success(from->send_cq, 3);
		assert_filled(from->buffer, WORD, ~round);
	}
}

static void a_write_stays_behind_earlier_requests(void **state)
{
	struct child *child = spawn(write_behind_others, NULL);
	struct endpoint *target = connect_to_other(child->socket, NULL);

	(void)state;
	for (int i = 0; i < ENOUGH; i++)
		post_recv(target, i, 0, KIB);
	meet(child->socket);
	join(child);
}

enum fault {
	PAST_THE_END,
	WRONG_REMOTE_KEY,
	WRONG_LOCAL_KEY,
	FAULTS
};

static void write_wrongly(int socket, void *argument)
{
	const enum fault fault = *(enum fault *)argument;
	struct endpoint *from = connect_to_other(socket, NULL);
	struct request request;

	obtain_lease(from);
	fill(from->buffer, from->size, 1);
	prepare(&request, from, IBV_WR_RDMA_WRITE, 1, from->size - WORD, WORD);
	request.wr.wr.rdma.remote_addr += fault == PAST_THE_END;
	request.wr.wr.rdma.rkey ^= fault == WRONG_REMOTE_KEY;
	request.sge.lkey ^= fault == WRONG_LOCAL_KEY;
	submit(from, &request);
	expect(from->send_cq, 1,
	       fault == WRONG_LOCAL_KEY ? IBV_WC_LOC_PROT_ERR : IBV_WC_REM_ACCESS_ERR);
}

static void a_bad_write_fails_as_ever(void **state)
{
	(void)state;
	for (enum fault fault = 0; fault < FAULTS; fault++) {
		struct child *child = spawn(write_wrongly, &fault);
		struct endpoint *target = connect_to_other(child->socket, NULL);

		join(child);
		assert_blank(target->buffer, target->size);
	}
}

static void deregister(struct endpoint *target)
{
	release(target->mr);
}

static void reregister(struct endpoint *target)
{
	assert_int_equal(ibv_rereg_mr(target->mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0,
				      IBV_ACCESS_LOCAL_WRITE),
			 0);
}

static void withdraw_right(struct endpoint *target)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RTS };

	assert_int_equal(ibv_modify_qp(target->qp, &attr, IBV_QP_STATE | IBV_QP_ACCESS_FLAGS), 0);
}

static void move_to_error(struct endpoint *target)
{
	drop_to(target, IBV_QPS_ERR);
}

static void fail_by_itself(struct endpoint *target)
{
	struct request request;

	prepare(&request, target, IBV_WR_SEND, 1, 0, WORD);
	request.sge.lkey ^= 1;
	submit(target, &request);
	expect(target->send_cq, 1, IBV_WC_LOC_PROT_ERR);
}

static void reset(struct endpoint *target)
{
	drop_to(target, IBV_QPS_RESET);
}

static void destroy(struct endpoint *target)
{
	release(target->qp);
}

static void (*const fences[])(struct endpoint *target) = {
	deregister, reregister, withdraw_right, move_to_error, fail_by_itself, reset, destroy,
};

static void write_until_refused(int socket, void *argument)
{
	struct endpoint *from = connect_to_other(socket, NULL);

	fill(from->buffer, WORD, 1);
	obtain_lease(from);
	hold = *(enum hold *)argument;
	if (hold == NOT_HELD)
		tell(socket, "", 1);
	while (write_alone(from, 0, WORD) == IBV_WC_SUCCESS)
		continue;
}

static void await_hold(const struct child *child, enum hold how)
{
	siginfo_t info;
	char token;

	if (how == NOT_HELD || how == SLOW_INSIDE || how == STUCK)
		hear(child->socket, &token, sizeof(token));
	else
		assert_return_code(waitid(P_PID, child->pid, &info, WSTOPPED | WEXITED | WNOWAIT),
				   errno);
}

/* An initiator that is not held is stopped wherever it is after a while. */
static void assert_fenced(void (*fence)(struct endpoint *), enum hold how, unsigned int delay_us)
{
	struct child *child = spawn(write_until_refused, &how);
	struct endpoint *target = connect_to_other(child->socket, NULL);

	await_hold(child, how);
	if (how == NOT_HELD) {
		usleep(delay_us);
		stop_child(child);
	}
	fence(target);
	blank(target->buffer, WORD);
	kill(child->pid, SIGCONT);
	if (how == STUCK)
		meet(child->socket);
	if (how != KILLED)
		join(child);
	assert_blank(target->buffer, WORD);
}

static void each_fence_stops_a_write_that_passed_its_checks(void **state)
{
	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(fences); i++)
		assert_fenced(fences[i], STOPPED_BEFORE, 0);
}

static void each_fence_waits_for_a_write_inside_the_kernel(void **state)
{
	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(fences); i++)
		assert_fenced(fences[i], SLOW_INSIDE, 0);
}

static void fences_hold_wherever_the_initiator_stops(void **state)
{
	uint64_t seed = 1;

	(void)state;
	for (size_t i = 0; i < 2 * ARRAY_SIZE(fences); i++)
		assert_fenced(fences[i % ARRAY_SIZE(fences)], NOT_HELD, next_random(&seed) % KIB);
}

static void a_dead_or_stuck_initiator_hangs_no_fence(void **state)
{
	(void)state;
	assert_fenced(deregister, KILLED, 0);
	assert_fenced(deregister, STUCK, 0);
}

static void stop_then_send(int socket, void *unused)
{
	struct endpoint *from = connect_to_other(socket, NULL);

	(void)unused;
	obtain_lease(from);
	hold = STOPPED_AFTER;
	while (hold)
		assert_int_equal(write_alone(from, 0, WORD), IBV_WC_SUCCESS);
	post(from, IBV_WR_SEND, 1, 0, 0);
	expect_success(from->send_cq, 1);
}

static void a_write_counted_late_keeps_the_psns_in_step(void **state)
{
	struct child *child = spawn(stop_then_send, NULL);
	struct endpoint *target = connect_to_other(child->socket, NULL);
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RTS, .min_rnr_timer = 1 };

	(void)state;
	await_hold(child, STOPPED_AFTER);
	assert_int_equal(ibv_modify_qp(target->qp, &attr, IBV_QP_STATE | IBV_QP_MIN_RNR_TIMER), 0);
	post_recv(target, 1, 0, 0);
	kill(child->pid, SIGCONT);
	expect_success(target->recv_cq, 1);
	join(child);
}

static void become_another_program(int socket, void *unused)
{
	(void)unused;
	connect_to_other(socket, NULL);
	meet(socket);
	execlp("sleep", "sleep", "60", NULL);
	fail();
}

static void a_target_that_called_exec_takes_no_write(void **state)
{
	struct child *child = spawn(become_another_program, NULL);
	struct endpoint *from = connect_to_other(child->socket, NULL);

	(void)state;
	obtain_lease(from);
	meet(child->socket);
	assert_true(readable_within(child->socket, PATIENCE_MS));
	assert_int_equal(write_alone(from, 0, WORD), IBV_WC_RETRY_EXC_ERR);
	placed = 0;
}

/* Why the target, which is the child here, should be written through the ring. */
enum obstacle {
	TARGET_FORBIDS,
	INITIATOR_FORBIDS,
	NOT_DUMPABLE,
	ON_DEMAND,
	WINDOW,
	OTHER_USER,
	OTHER_PID_NAMESPACE,
};

static void offer_window(struct endpoint *target)
{
	struct ibv_mw *window = ibv_alloc_mw(target->node->pd, IBV_MW_TYPE_1);
	struct ibv_mw_bind bind = {
		.send_flags = IBV_SEND_SIGNALED,
		.bind_info = { target->mr, target->self.buffer, WORD, IBV_ACCESS_REMOTE_WRITE },
	};

	assert_non_null(window);
	assert_int_equal(ibv_bind_mw(target->qp, window, &bind), 0);
	expect_success(target->send_cq, 0);
	target->self.rkey = window->rkey;
}

static void be_target(int socket, void *argument)
{
	const enum obstacle obstacle = *(enum obstacle *)argument;
	const struct shape shape = { .more_access = obstacle == ON_DEMAND ? IBV_ACCESS_ON_DEMAND
									  : IBV_ACCESS_MW_BIND };
	struct endpoint *target;

	if (obstacle == TARGET_FORBIDS)
		setenv("USNIC_DIRECT_WRITES", "0", true);
	target = connect_to_other(socket, &shape);
	if (obstacle == WINDOW)
		offer_window(target);
	if (obstacle == OTHER_USER)
		assert_return_code(setuid(NOBODY), errno);
	prctl(PR_SET_DUMPABLE, obstacle != NOT_DUMPABLE);
	tell(socket, &target->self, sizeof(target->self));
	meet(socket);
	assert_filled(target->buffer, WORD, ENOUGH);
	/* The window is still bound. */
	_exit(EXIT_SUCCESS);
}

static void be_target_in_namespace(int socket, void *argument)
{
	int status = -1;

	assert_return_code(unshare(CLONE_NEWPID), errno);
	if (fork() == 0)
		be_target(socket, argument);
	wait(&status);
	assert_int_equal(status, 0);
}

static void assert_takes_the_ring(enum obstacle obstacle)
{
	struct child *child = spawn(
		obstacle == OTHER_PID_NAMESPACE ? be_target_in_namespace : be_target, &obstacle);
	struct endpoint *from;

	if (obstacle == INITIATOR_FORBIDS)
		setenv("USNIC_DIRECT_WRITES", "0", true);
	from = connect_to_other(child->socket, NULL);
	unsetenv("USNIC_DIRECT_WRITES");
	hear(child->socket, &from->peer, sizeof(from->peer));
	for (uint32_t round = 1; round <= ENOUGH; round++) {
		fill(from->buffer, WORD, round);
		assert_int_equal(write_alone(from, 0, WORD), IBV_WC_SUCCESS);
	}
	assert_int_equal(placed, 0);
	meet(child->socket);
	join(child);
}

static void what_is_unusual_takes_the_ring(void **state)
{
	(void)state;
	for (enum obstacle obstacle = 0; obstacle < OTHER_USER; obstacle++)
		assert_takes_the_ring(obstacle);
}

static void another_user_or_pid_namespace_takes_the_ring(void **state)
{
	(void)state;
	if (geteuid() != 0) {
		print_message("needs root\n");
		skip();
	}
	assert_takes_the_ring(OTHER_USER);
	assert_takes_the_ring(OTHER_PID_NAMESPACE);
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

int main(void)
{
	const struct CMUnitTest forbidden[] = { rig_test(the_kernel_allows_direct_writes) };
	const struct CMUnitTest tests[] = {
		rig_test_on_one_host(writes_are_placed_and_counted),
		rig_test_on_one_host(the_last_word_lands_last),
		rig_test_on_one_host(a_write_stays_behind_earlier_requests),
		rig_test_on_one_host(a_bad_write_fails_as_ever),
		rig_test_on_one_host(each_fence_stops_a_write_that_passed_its_checks),
		rig_test_on_one_host(each_fence_waits_for_a_write_inside_the_kernel),
		rig_test_on_one_host(fences_hold_wherever_the_initiator_stops),
		rig_test_on_one_host(a_dead_or_stuck_initiator_hangs_no_fence),
		rig_test_on_one_host(a_write_counted_late_keeps_the_psns_in_step),
		rig_test_on_one_host(a_target_that_called_exec_takes_no_write),
		rig_test_on_one_host(what_is_unusual_takes_the_ring),
		rig_test_on_one_host(another_user_or_pid_namespace_takes_the_ring),
	};

	if (!yama_allows_it())
		return cmocka_run_group_tests(forbidden, NULL, NULL);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
