/* Small writes that their initiator places itself, while the target makes no calls. */
#include "tests/system/rig/direct.h"
#include "tests/system/rig/groups.h"

#include <fnmatch.h>
#include <glob.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
	NOBODY = 65534
};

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

static size_t count_memory_descriptors(void)
{
	size_t count = 0;
	glob_t links;

	assert_int_equal(glob("/proc/self/fd/*", 0, NULL, &links), 0);
	for (size_t i = 0; i < links.gl_pathc; i++) {
		char path[64] = "";

		count += readlink(links.gl_pathv[i], path, sizeof(path) - 1) > 0 &&
			 fnmatch("/proc/*/mem", path, 0) == 0;
	}
	globfree(&links);
	return count;
}

static void have_no_memory_descriptor(int socket, void *unused)
{
	(void)socket;
	(void)unused;
	assert_int_equal(count_memory_descriptors(), 0);
}

/* A descriptor's time may run out just before it is counted. */
static int obtain_descriptors(const struct endpoint *from)
{
	int count = 0;

	for (int tries = 0; tries < ENOUGH && !count; tries++) {
		obtain_lease(from);
		count = count_memory_descriptors();
	}
	return count;
}

static void write_and_fork(int socket, void *unused)
{
	struct endpoint *from = connect_to_other(socket, NULL);

	(void)unused;
	assert_int_equal(count_memory_descriptors(), 0);
	for (int lease = 0; lease < 3; lease++) {
		assert_int_equal(obtain_descriptors(from), 1);
		join(spawn(have_no_memory_descriptor, NULL));
		assert_int_equal(write_alone(from, 0, KIB), IBV_WC_SUCCESS);
	}
	for (int64_t deadline = now_ms() + PATIENCE_MS; count_memory_descriptors(); sleep_ms(5))
		assert_true(now_ms() < deadline);
	assert_int_equal(obtain_descriptors(from), 1);
	assert_int_equal(rig_teardown(NULL), 0);
	assert_int_equal(count_memory_descriptors(), 0);
}

static void one_descriptor_serves_a_link_briefly_and_no_child(void **state)
{
	struct child *child = spawn(write_and_fork, NULL);

	(void)state;
	connect_to_other(child->socket, NULL);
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

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test_on_one_host(writes_are_placed_and_counted),
		rig_test_on_one_host(the_last_word_lands_last),
		rig_test_on_one_host(a_write_stays_behind_earlier_requests),
		rig_test_on_one_host(a_bad_write_fails_as_ever),
		rig_test_on_one_host(one_descriptor_serves_a_link_briefly_and_no_child),
		rig_test_on_one_host(a_target_that_called_exec_takes_no_write),
		rig_test_on_one_host(what_is_unusual_takes_the_ring),
		rig_test_on_one_host(another_user_or_pid_namespace_takes_the_ring),
	};

	return run_direct_tests(tests, ARRAY_SIZE(tests));
}
