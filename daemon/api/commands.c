#include "daemon/api/commands.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "daemon/api/cm_commands.h"
#include "daemon/api/group_commands.h"
#include "daemon/core/admin.h"
#include "daemon/core/ah.h"
#include "daemon/core/device.h"
#include "daemon/core/mr.h"
#include "daemon/core/mw.h"
#include "daemon/core/qp.h"

#define A(id) USNIC_ATTR_##id

struct handler {
	int (*run)(struct call *call, enum schema_object_type type);
	enum schema_object_type type;
};

static uint64_t number(const struct call *call, enum usnic_attribute attribute)
{
	return field_number(call->request, attribute, 0);
}

static void put(const struct call *call, enum usnic_attribute attribute, uint64_t value)
{
	record_put_number(call->response, attribute, value);
}

/* The caller's own object that an attribute names, or NULL. */
static void *own(const struct call *call, enum schema_object_type type,
		 enum usnic_attribute attribute)
{
	return restrack_find_own(call->connection->context, type, number(call, attribute),
				 call->refusal);
}

/* The same where the attribute may be absent. Sets *unknown if it names nothing. */
static void *own_if_named(const struct call *call, enum schema_object_type type,
			  enum usnic_attribute attribute, bool *unknown)
{
	void *object;

	if (!field_find(call->request, attribute))
		return NULL;
	object = own(call, type, attribute);
	*unknown |= !object;
	return object;
}

static int get_object(struct call *call, enum schema_object_type type)
{
	struct connection *connection = call->connection;

	if (!call->is_dump)
		return dump_one(connection->server->core, type, call->request, connection->peer.uid,
				call->response, call->refusal);
	call->ends_itself = true;
	return connection_start_dump(connection, call->header, type, call->request, call->refusal);
}

/* A program asks for the details when it opens a device, which may be older than an address. */
static int get_device(struct call *call, enum schema_object_type type)
{
	if (number(call, A(DETAILS)))
		devices_learn_addresses(call->connection->server->core);
	return get_object(call, type);
}

static int delete_object(struct call *call, enum schema_object_type type)
{
	/* It went with the device. */
	if (context_is_evicted(call->connection->context))
		return 0;
	return context_delete(call->connection->context, type,
			      number(call, schema_objects[type].id), call->refusal);
}

static int new_context(struct call *call, enum schema_object_type type)
{
	struct connection *connection = call->connection;
	uint32_t version = number(call, A(LAYOUT_VERSION));
	struct device *device;
	int error;

	if (version != QUEUE_LAYOUT_VERSION)
		return refuse(
			call->refusal, -EPROTONOSUPPORT,
			"the client has queue layout %u and the daemon has %d: use one release of both",
			version, QUEUE_LAYOUT_VERSION);
	device = device_find(connection->server->core, field_data(call->request, A(DEV_NAME)),
			     call->refusal);
	if (!device)
		return -ENODEV;
	error = connection_open_context(connection, device, &call->reply->fds, call->refusal);
	if (error)
		return error;
	put(call, schema_objects[type].id, connection->context->tracked.id);
	put(call, A(MEMORY_OFFSET), connection->context->page->offset);
	return 0;
}

static int new_pd(struct call *call, enum schema_object_type type)
{
	struct pd *pd;
	int error = pd_create(call->connection->context, &pd, call->refusal);

	if (!error)
		put(call, schema_objects[type].id, pd->tracked.id);
	return error;
}

static int new_mr(struct call *call, enum schema_object_type type)
{
	struct pd *pd = own(call, SCHEMA_PD, A(PDN));
	struct mr *mr;
	int error;

	if (!pd)
		return -EINVAL;
	error = mr_create(pd, number(call, A(IOVA)), number(call, A(MR_LENGTH)),
			  number(call, A(ACCESS)), &mr, call->refusal);
	if (error)
		return error;
	put(call, schema_objects[type].id, mr->tracked.id);
	put(call, A(LKEY), mr->key);
	return 0;
}

static int set_mr(struct call *call, enum schema_object_type type)
{
	struct pd *pd = own(call, SCHEMA_PD, A(PDN));
	struct mr *mr = own(call, type, A(MRN));

	if (!pd || !mr)
		return -EINVAL;
	return mr_change(mr, pd, number(call, A(IOVA)), number(call, A(MR_LENGTH)),
			 number(call, A(ACCESS)), call->refusal);
}

static int new_mw(struct call *call, enum schema_object_type type)
{
	struct pd *pd = own(call, SCHEMA_PD, A(PDN));
	struct mw *mw;
	int error;

	if (!pd)
		return -EINVAL;
	error = mw_create(pd, number(call, A(MW_TYPE)), &mw, call->refusal);
	if (error)
		return error;
	put(call, schema_objects[type].id, mw->tracked.id);
	put(call, A(RKEY), mw->key);
	put(call, A(MEMORY_OFFSET), mw_offset(mw));
	return 0;
}

static int set_cq(struct call *call, enum schema_object_type type)
{
	struct cq *cq = own(call, type, A(CQN));
	int error = cq ? cq_keep_ring(cq, number(call, A(MEMORY_OFFSET)), call->refusal) : -EINVAL;

	if (error || !field_find(call->request, A(CQE)))
		return error;
	error = cq_offer_ring(cq, number(call, A(CQE)), call->refusal);
	if (error)
		return error;
	put(call, A(CQE), cq->offered_size);
	put(call, A(MEMORY_OFFSET), cq->offered_region->offset);
	return 0;
}

static int new_cq(struct call *call, enum schema_object_type type)
{
	struct cq *cq;
	int error = cq_create(call->connection->context, number(call, A(CQE)), &cq, call->refusal);

	if (error)
		return error;
	put(call, schema_objects[type].id, cq->tracked.id);
	put(call, A(CQE), cq->size);
	put(call, A(MEMORY_OFFSET), cq->region->offset);
	return 0;
}

static int new_xrcd(struct call *call, enum schema_object_type type)
{
	struct xrcd_file file = { number(call, A(FILE_DEVICE)), number(call, A(FILE_INODE)) };
	uint32_t flags = (number(call, A(XRCD_CREATE)) ? O_CREAT : 0) |
			 (number(call, A(XRCD_EXCLUSIVE)) ? O_EXCL : 0);
	struct xrcd *xrcd;
	int error = xrcd_open(call->connection->context, file, flags, &xrcd, call->refusal);

	if (!error)
		put(call, schema_objects[type].id, xrcd->tracked.id);
	return error;
}

static void put_srq(const struct call *call, const struct srq *srq)
{
	put(call, A(SRQN), srq->tracked.id);
	put(call, A(MAX_RECV_WR), srq->spec.size);
	put(call, A(MAX_RECV_SGE), srq->spec.max_sge);
	put(call, A(MEMORY_OFFSET), srq->region->offset);
}

static int new_srq(struct call *call, enum schema_object_type type)
{
	struct srq_spec spec = {
		.pd = own(call, SCHEMA_PD, A(PDN)),
		.size = number(call, A(MAX_RECV_WR)),
		.max_sge = number(call, A(MAX_RECV_SGE)),
	};
	bool unknown = !spec.pd;
	struct srq *srq;
	int error;

	(void)type;
	spec.xrcd = own_if_named(call, SCHEMA_XRCD, A(XRCDN), &unknown);
	spec.cq = own_if_named(call, SCHEMA_CQ, A(CQN), &unknown);
	error = unknown ? -EINVAL : srq_create(&spec, &srq, call->refusal);
	if (!error)
		put_srq(call, srq);
	return error;
}

static int set_srq(struct call *call, enum schema_object_type type)
{
	struct srq *srq = own(call, type, A(SRQN));
	int error = srq ? srq_resize(srq, number(call, A(MAX_RECV_WR)), call->refusal) : -EINVAL;

	if (!error)
		put_srq(call, srq);
	return error;
}

static int new_qp(struct call *call, enum schema_object_type type)
{
	struct qp_spec spec = {
		.type = number(call, A(QP_TYPE)),
		.capacity.max_send_wr = number(call, A(MAX_SEND_WR)),
		.capacity.max_recv_wr = number(call, A(MAX_RECV_WR)),
		.capacity.max_send_sge = number(call, A(MAX_SEND_SGE)),
		.capacity.max_recv_sge = number(call, A(MAX_RECV_SGE)),
		.capacity.max_inline_data = number(call, A(MAX_INLINE_DATA)),
	};
	bool unknown = false;
	struct qp *qp;
	int error;

	spec.pd = own_if_named(call, SCHEMA_PD, A(PDN), &unknown);
	spec.send_cq = own_if_named(call, SCHEMA_CQ, A(SEND_CQN), &unknown);
	spec.recv_cq = own_if_named(call, SCHEMA_CQ, A(RECV_CQN), &unknown);
	spec.srq = own_if_named(call, SCHEMA_SRQ, A(SRQN), &unknown);
	spec.xrcd = own_if_named(call, SCHEMA_XRCD, A(XRCDN), &unknown);
	if (unknown)
		return -EINVAL;
	error = qp_create(&spec, &qp, call->refusal);
	if (error)
		return error;
	put(call, schema_objects[type].id, qp->tracked.id);
	put(call, A(VF), qp->share.vf->index);
	put(call, A(QP_GENERATION), qp->generation);
	put(call, A(MEMORY_OFFSET), qp->region->offset);
	put(call, A(MAX_SEND_WR), qp->capacity.max_send_wr);
	put(call, A(MAX_RECV_WR), qp->capacity.max_recv_wr);
	put(call, A(MAX_SEND_SGE), qp->capacity.max_send_sge);
	put(call, A(MAX_RECV_SGE), qp->capacity.max_recv_sge);
	put(call, A(MAX_INLINE_DATA), qp->capacity.max_inline_data);
	return 0;
}

static int set_qp(struct call *call, enum schema_object_type type)
{
	struct qp *qp = own(call, type, A(LQPN));
	struct route route;
	int error;

	if (!qp)
		return -EINVAL;
	error = qp_modify(qp, call->request, &route, call->refusal);
	if (error)
		return error;
	put(call, A(QP_STATE), qp->state);
	put(call, A(QP_GENERATION), qp->generation);
	if (route.found)
		put(call, A(LINK_ID), route.link_id);
	return 0;
}

static int change_membership(struct call *call, enum schema_object_type type)
{
	struct qp *qp = own(call, type, A(LQPN));
	struct in6_addr gid;

	if (!qp)
		return -EINVAL;
	memcpy(&gid, field_data(call->request, A(MGID)), sizeof(gid));
	if (call->command == USNIC_CMD_QP_ATTACH)
		return multicast_attach(qp, &gid, call->refusal);
	return multicast_detach(qp, &gid, call->refusal);
}

static int new_ah(struct call *call, enum schema_object_type type)
{
	struct ah_address address = {
		.sgid_index = number(call, A(SGID_INDEX)),
		.flow_label = number(call, A(FLOW_LABEL)),
		.hop_limit = number(call, A(HOP_LIMIT)),
		.traffic_class = number(call, A(TRAFFIC_CLASS)),
	};
	struct pd *pd = own(call, SCHEMA_PD, A(PDN));
	struct ah *ah;
	int error;

	if (!pd)
		return -EINVAL;
	memcpy(address.dgid, field_data(call->request, A(DGID)), sizeof(address.dgid));
	error = ah_create(pd, &address, &ah, call->refusal);
	if (!error)
		put(call, schema_objects[type].id, ah->tracked.id);
	return error;
}

/* The QP may have been destroyed since the engine wrote this. */
static int sync_qp(struct call *call, enum schema_object_type type)
{
	struct qp *qp = own(call, type, A(LQPN));

	if (qp)
		qp_sync(qp);
	return 0;
}

static int get_notice(struct call *call, enum schema_object_type type)
{
	(void)type;
	call->ends_itself = true;
	return connection_await_notice(call->connection, call->header, call->refusal);
}

static int ask_route(struct call *call, enum schema_object_type type)
{
	struct in6_addr dgid;

	(void)type;
	memcpy(&dgid, field_data(call->request, A(DGID)), sizeof(dgid));
	return route_ask(call->connection->context, &dgid, number(call, A(RQPN)), call->refusal);
}

static int administer(struct call *call, enum schema_object_type type)
{
	static int (*const changes[USNIC_CMD_COUNT])(struct core *, const struct field *,
						     const struct caller *, struct refusal *) = {
		[USNIC_CMD_DEV_NEW] = admin_device_add,
		[USNIC_CMD_DEV_SET] = admin_device_set,
		[USNIC_CMD_DEV_DEL] = admin_device_delete,
		[USNIC_CMD_QP_FAIL] = admin_qp_fail,
	};
	uid_t uid = call->connection->peer.uid;
	const struct caller caller = { uid, policy_is_administrator(uid) };

	(void)type;
	return changes[call->command](call->connection->server->core, call->request, &caller,
				      call->refusal);
}

static const struct handler handlers[USNIC_CMD_COUNT] = {
	[USNIC_CMD_DEV_GET] = { get_device, SCHEMA_DEV },
	[USNIC_CMD_RES_GET] = { get_object, SCHEMA_RES },
	[USNIC_CMD_VF_GET] = { get_object, SCHEMA_VF },
	[USNIC_CMD_FLOW_GET] = { get_object, SCHEMA_FLOW },
	[USNIC_CMD_CTX_GET] = { get_object, SCHEMA_CTX },
	[USNIC_CMD_CTX_NEW] = { new_context, SCHEMA_CTX },
	[USNIC_CMD_PD_GET] = { get_object, SCHEMA_PD },
	[USNIC_CMD_PD_NEW] = { new_pd, SCHEMA_PD },
	[USNIC_CMD_PD_DEL] = { delete_object, SCHEMA_PD },
	[USNIC_CMD_MR_GET] = { get_object, SCHEMA_MR },
	[USNIC_CMD_MR_NEW] = { new_mr, SCHEMA_MR },
	[USNIC_CMD_MR_DEL] = { delete_object, SCHEMA_MR },
	[USNIC_CMD_MR_SET] = { set_mr, SCHEMA_MR },
	[USNIC_CMD_MW_GET] = { get_object, SCHEMA_MW },
	[USNIC_CMD_MW_NEW] = { new_mw, SCHEMA_MW },
	[USNIC_CMD_MW_DEL] = { delete_object, SCHEMA_MW },
	[USNIC_CMD_CQ_SET] = { set_cq, SCHEMA_CQ },
	[USNIC_CMD_CQ_GET] = { get_object, SCHEMA_CQ },
	[USNIC_CMD_CQ_NEW] = { new_cq, SCHEMA_CQ },
	[USNIC_CMD_CQ_DEL] = { delete_object, SCHEMA_CQ },
	[USNIC_CMD_QP_GET] = { get_object, SCHEMA_QP },
	[USNIC_CMD_QP_NEW] = { new_qp, SCHEMA_QP },
	[USNIC_CMD_QP_SET] = { set_qp, SCHEMA_QP },
	[USNIC_CMD_QP_DEL] = { delete_object, SCHEMA_QP },
	[USNIC_CMD_QP_ATTACH] = { change_membership, SCHEMA_QP },
	[USNIC_CMD_QP_DETACH] = { change_membership, SCHEMA_QP },
	[USNIC_CMD_GROUP_NEW] = { group_command_new, SCHEMA_QP },
	[USNIC_CMD_GROUP_SET] = { group_command_set, SCHEMA_QP },
	[USNIC_CMD_AH_GET] = { get_object, SCHEMA_AH },
	[USNIC_CMD_AH_NEW] = { new_ah, SCHEMA_AH },
	[USNIC_CMD_AH_DEL] = { delete_object, SCHEMA_AH },
	[USNIC_CMD_SRQ_GET] = { get_object, SCHEMA_SRQ },
	[USNIC_CMD_SRQ_NEW] = { new_srq, SCHEMA_SRQ },
	[USNIC_CMD_SRQ_SET] = { set_srq, SCHEMA_SRQ },
	[USNIC_CMD_SRQ_DEL] = { delete_object, SCHEMA_SRQ },
	[USNIC_CMD_XRCD_GET] = { get_object, SCHEMA_XRCD },
	[USNIC_CMD_XRCD_NEW] = { new_xrcd, SCHEMA_XRCD },
	[USNIC_CMD_XRCD_DEL] = { delete_object, SCHEMA_XRCD },
	[USNIC_CMD_STAT_GET] = { get_object, SCHEMA_STAT },
	[USNIC_CMD_PROCESS_GET] = { get_object, SCHEMA_PROCESS },
	[USNIC_CMD_CGROUP_GET] = { get_object, SCHEMA_CGROUP },
	[USNIC_CMD_QPSTAT_GET] = { get_object, SCHEMA_QPSTAT },
	[USNIC_CMD_METRICS_GET] = { watch_get_metrics, SCHEMA_STAT },
	[USNIC_CMD_MONITOR] = { watch_monitor, SCHEMA_DEV },
	[USNIC_CMD_NOTICE_GET] = { get_notice, SCHEMA_CTX },
	[USNIC_CMD_ROUTE_ASK] = { ask_route, SCHEMA_CTX },
	[USNIC_CMD_QP_SYNC] = { sync_qp, SCHEMA_QP },
	[USNIC_CMD_DEV_NEW] = { administer, SCHEMA_DEV },
	[USNIC_CMD_DEV_SET] = { administer, SCHEMA_DEV },
	[USNIC_CMD_DEV_DEL] = { administer, SCHEMA_DEV },
	[USNIC_CMD_QP_FAIL] = { administer, SCHEMA_QP },
	[USNIC_CMD_CM_OPEN] = { cm_command_open, SCHEMA_CM_ID },
	[USNIC_CMD_CM_ID_GET] = { get_object, SCHEMA_CM_ID },
	[USNIC_CMD_QUOTA_GET] = { get_object, SCHEMA_QUOTA },
};

int command_run(struct call *call)
{
	const struct handler *handler = &handlers[call->command];

	if (call->connection->watch.monitor)
		return refuse(call->refusal, -EBUSY,
			      "a monitor's connection takes no other command");
	if (schema_commands[call->command].flags & SCHEMA_SESSION)
		return cm_command_run(call);
	if (!handler->run)
		return refuse(call->refusal, -EOPNOTSUPP, "%s is not supported",
			      schema_commands[call->command].name);
	if (schema_commands[call->command].flags & SCHEMA_CONTEXT &&
	    context_is_evicted(call->connection->context) && handler->run != delete_object &&
	    handler->run != get_notice)
		return refuse(call->refusal, -ENODEV, "the device has been deleted");
	return handler->run(call, handler->type);
}
