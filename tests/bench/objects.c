#include "tests/bench/objects.h"

#include <err.h>
#include <string.h>

void *made(void *object, const char *verb)
{
	if (!object)
		err(1, "%s", verb);
	return object;
}

void done(int error, const char *verb)
{
	if (error)
		errx(1, "%s: %s", verb, strerror(error));
}

struct device device_open(int cq_size)
{
	struct ibv_device **list = made(ibv_get_device_list(NULL), "ibv_get_device_list");
	struct device device;

	if (!list[0])
		errx(1, "there is no device");
	device.context = made(ibv_open_device(list[0]), "ibv_open_device");
	ibv_free_device_list(list);
	device.pd = made(ibv_alloc_pd(device.context), "ibv_alloc_pd");
	device.cq = made(ibv_create_cq(device.context, cq_size, NULL, NULL, 0), "ibv_create_cq");
	if (ibv_query_gid(device.context, PORT, GID_INDEX, &device.gid))
		err(1, "ibv_query_gid");
	return device;
}

struct ibv_ah_attr address_of(union ibv_gid gid)
{
	return (struct ibv_ah_attr){
		.grh = { .dgid = gid, .sgid_index = GID_INDEX, .hop_limit = 64 },
		.is_global = 1,
		.port_num = PORT,
	};
}

struct ibv_qp *qp_create(const struct device *device)
{
	struct ibv_qp_init_attr attr = {
		.send_cq = device->cq,
		.recv_cq = device->cq,
		.cap = { QUEUE_DEPTH, QUEUE_DEPTH, 1, 1, 0 },
		.qp_type = IBV_QPT_RC,
		.sq_sig_all = 1,
	};

	return made(ibv_create_qp(device->pd, &attr), "ibv_create_qp");
}

void qp_to_init(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = PORT };

	done(ibv_modify_qp(qp, &attr,
			   IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
	     "ibv_modify_qp to INIT");
}

void qp_to_rtr(struct ibv_qp *qp, union ibv_gid gid, uint32_t qpn)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_RTR,
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = qpn,
		.ah_attr = address_of(gid),
		.max_dest_rd_atomic = 16,
		.min_rnr_timer = 12,
	};

	done(ibv_modify_qp(qp, &attr,
			   IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
				   IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
				   IBV_QP_MIN_RNR_TIMER),
	     "ibv_modify_qp to RTR");
}

void qp_to_rts(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_RTS,
		.max_rd_atomic = 16,
		.timeout = 14,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};

	done(ibv_modify_qp(qp, &attr,
			   IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				   IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC),
	     "ibv_modify_qp to RTS");
}
