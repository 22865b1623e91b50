/*
 * Prints the median time of each common verb, and of a bare round trip over a Unix socket to a
 * child on the daemon's CPU. They take turns, a batch each, so that noise falls on all alike.
 *
 *     verbs DAEMON_CPU PASSES
 */
#include <err.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "common/util.h"
#include "tests/bench/objects.h"

enum {
	BATCH = 100,
	MR_SIZE = 4096,
	BARE_SIZE = 64
};

/* One of each object. */
struct set {
	struct ibv_pd *pd;
	struct ibv_mr *mr;
	struct ibv_cq *cq;
	struct ibv_ah *ah;
	struct ibv_qp *qp;
	_Alignas(MR_SIZE) char memory[MR_SIZE];
};

static struct device device;
/* In another context, as a real peer is. */
static struct ibv_qp *peer;
static int echo_socket;

static void round_trip(struct set *set)
{
	if (send(echo_socket, set->memory, BARE_SIZE, 0) != BARE_SIZE ||
	    recv(echo_socket, set->memory, BARE_SIZE, 0) != BARE_SIZE)
		err(1, "the bare round trip");
}

static void alloc_pd(struct set *set)
{
	set->pd = made(ibv_alloc_pd(device.context), "ibv_alloc_pd");
}

static void dealloc_pd(struct set *set)
{
	done(ibv_dealloc_pd(set->pd), "ibv_dealloc_pd");
}

static void reg_mr(struct set *set)
{
	set->mr = made(ibv_reg_mr(device.pd, set->memory, MR_SIZE,
				  IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE),
		       "ibv_reg_mr");
}

static void dereg_mr(struct set *set)
{
	done(ibv_dereg_mr(set->mr), "ibv_dereg_mr");
}

static void create_cq(struct set *set)
{
	set->cq = made(ibv_create_cq(device.context, 2 * QUEUE_DEPTH, NULL, NULL, 0),
		       "ibv_create_cq");
}

static void destroy_cq(struct set *set)
{
	done(ibv_destroy_cq(set->cq), "ibv_destroy_cq");
}

static void create_ah(struct set *set)
{
	struct ibv_ah_attr attr = address_of(device.gid);

	set->ah = made(ibv_create_ah(device.pd, &attr), "ibv_create_ah");
}

static void destroy_ah(struct set *set)
{
	done(ibv_destroy_ah(set->ah), "ibv_destroy_ah");
}

static void create_qp(struct set *set)
{
	set->qp = qp_create(&device);
}

static void modify_qp_init(struct set *set)
{
	qp_to_init(set->qp);
}

static void modify_qp_rtr(struct set *set)
{
	qp_to_rtr(set->qp, device.gid, peer->qp_num);
}

static void modify_qp_rts(struct set *set)
{
	qp_to_rts(set->qp);
}

static void query_qp(struct set *set)
{
	struct ibv_qp_init_attr init_attr;
	struct ibv_qp_attr attr;

	done(ibv_query_qp(set->qp, &attr, IBV_QP_STATE, &init_attr), "ibv_query_qp");
}

static void destroy_qp(struct set *set)
{
	done(ibv_destroy_qp(set->qp), "ibv_destroy_qp");
}

static void query_port(struct set *set)
{
	struct ibv_port_attr attr;

	done(ibv_query_port(set->pd->context, PORT, &attr), "ibv_query_port");
}

static const struct {
	const char *name;
	void (*run)(struct set *set);
} steps[] = {
	{ "alloc_pd", alloc_pd },	    { "reg_mr", reg_mr },
	{ "create_cq", create_cq },	    { "create_ah", create_ah },
	{ "create_qp", create_qp },	    { "modify_qp_init", modify_qp_init },
	{ "modify_qp_rtr", modify_qp_rtr }, { "modify_qp_rts", modify_qp_rts },
	{ "query_qp", query_qp },	    { "query_port", query_port },
	{ "round_trip", round_trip },	    { "destroy_qp", destroy_qp },
	{ "destroy_ah", destroy_ah },	    { "destroy_cq", destroy_cq },
	{ "dereg_mr", dereg_mr },	    { "dealloc_pd", dealloc_pd },
};

/* The child leaves when the socket closes. */
static int start_echo(int cpu)
{
	char message[BARE_SIZE];
	cpu_set_t cpus;
	int ends[2];
	pid_t child;

	if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) < 0)
		err(1, "socketpair");
	child = fork();
	if (child < 0)
		err(1, "fork");
	close(ends[child ? 0 : 1]);
	if (child)
		return ends[1];
	CPU_ZERO(&cpus);
	CPU_SET(cpu, &cpus);
	if (sched_setaffinity(0, sizeof(cpus), &cpus) < 0)
		err(1, "cannot run on CPU %d", cpu);
	while (recv(ends[0], message, sizeof(message), 0) > 0 &&
	       send(ends[0], message, sizeof(message), 0) > 0)
		continue;
	_exit(0);
}

static void time_batch(size_t step, uint64_t *ret_times)
{
	static struct set sets[BATCH];

	for (size_t i = 0; i < BATCH; i++) {
		uint64_t start = monotonic_ns();

		steps[step].run(&sets[i]);
		ret_times[i] = monotonic_ns() - start;
	}
}

static int compare_times(const void *left, const void *right)
{
	uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;

	return (a > b) - (a < b);
}

int main(int argc, char **argv)
{
	size_t count = argc == 3 ? strtoul(argv[2], NULL, 10) * BATCH : 0;
	struct device other;
	uint64_t *times;

	if (!count)
		errx(2, "usage: verbs DAEMON_CPU PASSES");
	times = made(calloc(ARRAY_SIZE(steps) * count, sizeof(*times)), "calloc");
	echo_socket = start_echo((int)strtol(argv[1], NULL, 10));
	device = device_open(QUEUE_DEPTH);
	other = device_open(QUEUE_DEPTH);
	peer = qp_create(&other);

	/* First use, whose times the next pass overwrites. */
	for (size_t step = 0; step < ARRAY_SIZE(steps); step++)
		time_batch(step, times);
	for (size_t taken = 0; taken < count; taken += BATCH)
		for (size_t step = 0; step < ARRAY_SIZE(steps); step++)
			time_batch(step, &times[step * count + taken]);

	for (size_t step = 0; step < ARRAY_SIZE(steps); step++) {
		uint64_t *own = &times[step * count];
		uint64_t median;

		qsort(own, count, sizeof(*own), compare_times);
		median = own[count / 2];
		printf("%s %.3f us\n", steps[step].name, (double)median / NSEC_PER_USEC);
	}
	free(times);
	return 0;
}
