/* Revoking a direct write. The case is the target, and a child the initiator. */
#include "tests/system/rig/direct.h"

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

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

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test_on_one_host(each_fence_stops_a_write_that_passed_its_checks),
		rig_test_on_one_host(each_fence_waits_for_a_write_inside_the_kernel),
		rig_test_on_one_host(fences_hold_wherever_the_initiator_stops),
		rig_test_on_one_host(a_dead_or_stuck_initiator_hangs_no_fence),
		rig_test_on_one_host(a_write_counted_late_keeps_the_psns_in_step),
	};

	return run_direct_tests(tests, ARRAY_SIZE(tests));
}
