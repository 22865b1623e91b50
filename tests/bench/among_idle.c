/*
 * The rate of sends on one RC QP between two processes, which also hold some
 * connected QPs that do nothing. All of a process's QPs share its CQ. Requests
 * are posted in lists, and the last send of each list is signalled.
 *
 *     among_idle CPU CPU IDLE SIZE COUNT
 *
 * Connecting takes long, so it stays: for each empty line of its input it
 * sends COUNT messages and prints their rate. In between, both sides sleep.
 */
#include <err.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "tests/bench/objects.h"

enum {
	LIST = 32,
	SEND_DEPTH = 128,
	RECEIVE_DEPTH = 512,
	SIZE_MAX_BYTES = 4096
};

struct side {
	struct device device;
	struct ibv_qp *busy;
	struct ibv_sge buffer;
	int peer;
};

static long parse(const char *text, long least, long most)
{
	char *end;
	long value = strtol(text, &end, 10);

	if (end == text || *end || value < least || value > most)
		errx(2, "\"%s\" is not a number from %ld to %ld", text, least, most);
	return value;
}

static double now(void)
{
	struct timespec t;

	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec + t.tv_nsec * 1e-9;
}

static void pin(long cpu)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	if (sched_setaffinity(0, sizeof(set), &set) < 0)
		err(1, "cannot run on CPU %ld", cpu);
}

/* Also a barrier. */
static uint32_t swap(const struct side *side, uint32_t word)
{
	if (write(side->peer, &word, sizeof(word)) != sizeof(word) ||
	    read(side->peer, &word, sizeof(word)) != sizeof(word))
		errx(1, "the other side has gone");
	return word;
}

static struct ibv_qp *connected_qp(const struct side *side)
{
	struct ibv_qp_init_attr attr = {
		.send_cq = side->device.cq,
		.recv_cq = side->device.cq,
		.cap = { SEND_DEPTH, RECEIVE_DEPTH, 1, 1, 0 },
		.qp_type = IBV_QPT_RC,
	};
	struct ibv_qp *qp = made(ibv_create_qp(side->device.pd, &attr), "ibv_create_qp");

	qp_to_init(qp);
	qp_to_rtr(qp, side->device.gid, swap(side, qp->qp_num));
	qp_to_rts(qp);
	return qp;
}

/* The busy QP is made halfway, so that no order of search favours it. */
static void set_up(struct side *side, long idle, uint32_t size)
{
	static char memory[SIZE_MAX_BYTES];

	side->device = device_open(RECEIVE_DEPTH);
	struct ibv_mr *mr = made(ibv_reg_mr(side->device.pd, memory, size, IBV_ACCESS_LOCAL_WRITE),
				 "ibv_reg_mr");

	side->buffer = (struct ibv_sge){ (uintptr_t)memory, size, mr->lkey };
	for (long i = 0; i <= idle; i++) {
		struct ibv_qp *qp = connected_qp(side);

		if (i == idle / 2)
			side->busy = qp;
	}
}

static int reap(const struct side *side)
{
	struct ibv_wc wcs[RECEIVE_DEPTH];
	int count = ibv_poll_cq(side->device.cq, RECEIVE_DEPTH, wcs);

	if (count < 0)
		errx(1, "ibv_poll_cq failed");
	for (int i = 0; i < count; i++)
		if (wcs[i].status != IBV_WC_SUCCESS)
			errx(1, "a request failed: %s", ibv_wc_status_str(wcs[i].status));
	return count;
}

static void receive_all(struct side *side, long lists)
{
	struct ibv_recv_wr wrs[LIST], *bad;
	long posted = 0, completed = 0;

	for (int i = 0; i < LIST; i++)
		wrs[i] = (struct ibv_recv_wr){
			.next = i + 1 < LIST ? &wrs[i + 1] : NULL,
			.sg_list = &side->buffer,
			.num_sge = 1,
		};
	for (bool started = false; completed < lists * LIST; started = true) {
		for (; posted < lists * LIST && posted - completed + LIST <= RECEIVE_DEPTH;
		     posted += LIST)
			done(ibv_post_recv(side->busy, wrs, &bad), "ibv_post_recv");
		if (!started)
			swap(side, 0);
		completed += reap(side);
	}
}

/* Returns the seconds that it took. */
static double send_all(struct side *side, long lists)
{
	struct ibv_send_wr wrs[LIST], *bad;
	long posted = 0, completed = 0;

	for (int i = 0; i < LIST; i++)
		wrs[i] = (struct ibv_send_wr){
			.next = i + 1 < LIST ? &wrs[i + 1] : NULL,
			.sg_list = &side->buffer,
			.num_sge = 1,
			.opcode = IBV_WR_SEND,
			.send_flags = i + 1 < LIST ? 0 : IBV_SEND_SIGNALED,
		};
	swap(side, 0);
	double start = now();

	while (completed < lists) {
		for (; posted < lists && posted - completed < SEND_DEPTH / LIST; posted++)
			done(ibv_post_send(side->busy, wrs, &bad), "ibv_post_send");
		completed += reap(side);
	}
	return now() - start;
}

/* Tells the receiver too. */
static bool go_on(const struct side *side)
{
	bool asked = getchar() == '\n';

	swap(side, asked);
	return asked;
}

int main(int argc, char **argv)
{
	int ends[2], status;

	if (argc != 6)
		errx(2, "usage: among_idle CPU CPU IDLE SIZE COUNT");
	long cpus[] = { parse(argv[1], 0, CPU_SETSIZE - 1), parse(argv[2], 0, CPU_SETSIZE - 1) };
	long idle = parse(argv[3], 0, INT_MAX);
	long size = parse(argv[4], 1, SIZE_MAX_BYTES);
	long lists = parse(argv[5], LIST, INT_MAX) / LIST;

	if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) < 0)
		err(1, "socketpair");
	pid_t child = fork();

	if (child < 0)
		err(1, "fork");
	bool is_sender = child > 0;
	struct side side = { .peer = ends[is_sender] };

	close(ends[!is_sender]);
	if (!is_sender)
		prctl(PR_SET_PDEATHSIG, SIGKILL);
	pin(cpus[is_sender]);
	set_up(&side, idle, (uint32_t)size);
	if (is_sender)
		puts("connected");
	fflush(stdout);
	while (is_sender ? go_on(&side) : swap(&side, 0)) {
		if (is_sender)
			printf("%.4f Mmsg/s\n",
			       (double)lists * LIST / send_all(&side, lists) / 1e6);
		else
			receive_all(&side, lists);
		fflush(stdout);
	}
	if (is_sender && (waitpid(child, &status, 0) < 0 || status != 0))
		errx(1, "the receiver failed");
	return 0;
}
