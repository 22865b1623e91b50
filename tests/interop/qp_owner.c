/* Makes a QP and prints its number; then waits for one asynchronous event and prints that. */
#include <err.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>

static void *require(void *object, const char *what)
{
	if (!object)
		err(EXIT_FAILURE, "cannot get %s", what);
	return object;
}

int main(void)
{
	struct ibv_device **devices = require(ibv_get_device_list(NULL), "the devices");
	struct ibv_device *device = require(devices[0], "a device");
	struct ibv_context *context = require(ibv_open_device(device), "a context");
	struct ibv_pd *pd = require(ibv_alloc_pd(context), "a PD");
	struct ibv_cq *cq = require(ibv_create_cq(context, 2, NULL, NULL, 0), "a CQ");
	struct ibv_qp_init_attr wanted = {
		.send_cq = cq, .recv_cq = cq, .cap = { 1, 1, 1, 1, 0 }, .qp_type = IBV_QPT_UD
	};
	struct ibv_qp *qp = require(ibv_create_qp(pd, &wanted), "a QP");
	struct ibv_qp_attr initial = { .qp_state = IBV_QPS_INIT, .port_num = 1 };
	struct ibv_async_event event;

	if (ibv_modify_qp(qp, &initial,
			  IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY))
		err(EXIT_FAILURE, "ibv_modify_qp");
	printf("%u\n", qp->qp_num);
	fflush(stdout);

	if (ibv_get_async_event(context, &event))
		err(EXIT_FAILURE, "ibv_get_async_event");
	if (event.event_type == IBV_EVENT_QP_FATAL)
		printf("QP_FATAL %u\n", event.element.qp->qp_num);
	else
		printf("%s\n", ibv_event_type_str(event.event_type));
	fflush(stdout);
	/* Leaves the cleaning up to the daemon. */
	_Exit(EXIT_SUCCESS);
}
