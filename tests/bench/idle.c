/*
 * One end of many RC connections. It sends and receives on each, prints its process id and "idle",
 * and makes no call until SIGUSR1. Then it uses each again, to show that they were all still up.
 *
 *     idle listen|connect SOCKET_PATH QPS
 */
#include <err.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "common/util.h"
#include "tests/bench/objects.h"

enum {
	MESSAGES = 4,
	MESSAGE_SIZE = 2048
};

struct end {
	union ibv_gid gid;
	uint32_t qpn;
};

/* By a path, which reaches across network namespaces. */
static int meet(bool listens, const char *path)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);

	snprintf(address.sun_path, sizeof(address.sun_path), "%s", path);
	if (fd < 0)
		err(1, "socket");
	if (!listens) {
		if (connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
			err(1, "cannot connect to %s", path);
		return fd;
	}
	if (bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 || listen(fd, 1) < 0)
		err(1, "cannot listen at %s", path);
	puts("listening");
	fd = accept(fd, NULL, NULL);
	if (fd < 0)
		err(1, "accept");
	return fd;
}

static void swap(int fd, void *data, ssize_t size)
{
	if (send(fd, data, size, 0) != size || recv(fd, data, size, 0) != size)
		errx(1, "the other end has gone");
}

static void wait_for_other_end(int fd)
{
	char token = 0;

	swap(fd, &token, sizeof(token));
}

static struct ibv_qp *connect_qp(const struct device *device, int fd)
{
	struct ibv_qp *qp = qp_create(device);
	struct end end;

	memset(&end, 0, sizeof(end));
	end.gid = device->gid;
	end.qpn = qp->qp_num;
	swap(fd, &end, sizeof(end));
	qp_to_init(qp);
	qp_to_rtr(qp, end.gid, end.qpn);
	qp_to_rts(qp);
	return qp;
}

static void await_completions(struct ibv_cq *cq, int count)
{
	while (count) {
		struct ibv_wc wc;
		int polled = ibv_poll_cq(cq, 1, &wc);

		if (polled < 0)
			errx(1, "ibv_poll_cq failed");
		if (polled && wc.status)
			errx(1, "QP %u: %s", wc.qp_num, ibv_wc_status_str(wc.status));
		count -= polled;
	}
}

static void use_each(struct ibv_qp **qps, size_t count, const struct ibv_mr *mr, int fd)
{
	struct ibv_sge out = { (uintptr_t)mr->addr, MESSAGE_SIZE, mr->lkey };
	struct ibv_sge in = { out.addr + MESSAGE_SIZE, MESSAGE_SIZE, mr->lkey };
	struct ibv_send_wr request = { .sg_list = &out, .num_sge = 1, .opcode = IBV_WR_SEND };
	struct ibv_recv_wr receive = { .sg_list = &in, .num_sge = 1 };
	struct ibv_send_wr *bad_request;
	struct ibv_recv_wr *bad_receive;

	for (size_t i = 0; i < count; i++)
		for (int message = 0; message < MESSAGES; message++)
			done(ibv_post_recv(qps[i], &receive, &bad_receive), "ibv_post_recv");
	wait_for_other_end(fd);
	for (int message = 0; message < MESSAGES; message++) {
		for (size_t i = 0; i < count; i++)
			done(ibv_post_send(qps[i], &request, &bad_request), "ibv_post_send");
		await_completions(qps[0]->send_cq, 2 * (int)count);
	}
	wait_for_other_end(fd);
}

int main(int argc, char **argv)
{
	static char memory[2 * MESSAGE_SIZE];
	size_t count = argc == 4 ? strtoul(argv[3], NULL, 10) : 0;
	struct device device;
	struct ibv_qp **qps;
	struct ibv_mr *mr;
	sigset_t resume;
	int fd, number;

	if (!count)
		errx(2, "usage: idle listen|connect SOCKET_PATH QPS");
	setlinebuf(stdout);
	sigemptyset(&resume);
	sigaddset(&resume, SIGUSR1);
	sigprocmask(SIG_BLOCK, &resume, NULL);

	fd = meet(strcmp(argv[1], "listen") == 0, argv[2]);
	device = device_open(2 * MESSAGES * (int)count);
	mr = made(ibv_reg_mr(device.pd, memory, sizeof(memory), IBV_ACCESS_LOCAL_WRITE),
		  "ibv_reg_mr");
	qps = made(calloc(count, sizeof(struct ibv_qp *)), "calloc");
	for (size_t i = 0; i < count; i++)
		qps[i] = connect_qp(&device, fd);
	use_each(qps, count, mr, fd);
	printf("%d idle\n", getpid());
	sigwait(&resume, &number);
	use_each(qps, count, mr, fd);
	free(qps);
	return 0;
}
