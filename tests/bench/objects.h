/* Ordinary verbs objects, for the programs that measure the daemon. Any failure ends the program.
 */
#ifndef TESTS_BENCH_OBJECTS_H
#define TESTS_BENCH_OBJECTS_H

#include <infiniband/verbs.h>

enum {
	PORT = 1,
	GID_INDEX = 1,
	QUEUE_DEPTH = 128
};

struct device {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	union ibv_gid gid;
};

/* These take what a verb returned. */
void *made(void *object, const char *verb);
void done(int error, const char *verb);

struct device device_open(int cq_size);
struct ibv_ah_attr address_of(union ibv_gid gid);

struct ibv_qp *qp_create(const struct device *device);
void qp_to_init(struct ibv_qp *qp);
void qp_to_rtr(struct ibv_qp *qp, union ibv_gid gid, uint32_t qpn);
void qp_to_rts(struct ibv_qp *qp);

#endif
