#include "daemon/core/describe.h"

#include "daemon/cm/describe.h"
#include "daemon/core/ah.h"
#include "daemon/core/core.h"
#include "daemon/core/device.h"
#include "daemon/core/flow.h"
#include "daemon/core/mr.h"
#include "daemon/core/mw.h"
#include "daemon/core/snapshot.h"
#include "daemon/core/stat.h"
#include "proto/access.h"

#define A(id) USNIC_ATTR_##id

enum {
	/* Keeps an SRQ within one message. Each QP names its SRQ too. */
	SRQ_QPS_SHOWN = 256
};

/* One description on its way. */
struct view {
	const struct subject *subject;
	const struct device *device;
	/* The context that holds the object, or NULL. */
	const struct context *context;
	struct record *record;
	bool trusted;
	bool details;
};

static void put(const struct view *view, enum usnic_attribute attribute, uint64_t number)
{
	if (view->trusted || !(schema_attributes[attribute].flags & SCHEMA_SECRET))
		record_put_number(view->record, attribute, number);
}

/* The number of another object, unless that is NULL. */
static void put_reference(const struct view *view, enum usnic_attribute attribute,
			  const void *object)
{
	if (object)
		put(view, attribute, tracked_id(object));
}

static void put_gid(const struct view *view, uint32_t index)
{
	const struct gid_entry *entry = &view->device->gids.entries[index];
	size_t nest = record_nest_begin(view->record, A(GID_ENTRY));

	put(view, A(INDEX), index);
	record_put_bytes(view->record, A(GID), &entry->gid, sizeof(entry->gid));
	record_put_text(view->record, A(NETDEV_NAME), entry->netdev);
	put(view, A(NETDEV_INDEX), entry->netdev_index);
	record_nest_end(view->record, nest);
}

static void put_port(const struct view *view)
{
	static const enum port_physical_state physical_states[] = {
		[IBV_PORT_DOWN] = PORT_PHYS_DISABLED,
		[IBV_PORT_INIT] = PORT_PHYS_TRAINING,
		[IBV_PORT_ACTIVE] = PORT_PHYS_LINK_UP,
	};
	const struct device *device = view->device;

	put(view, A(PORT_STATE), device->port_state);
	put(view, A(PORT_PHYS_STATE), physical_states[device->port_state]);
	put(view, A(ACTIVE_MTU), device->active_mtu);
}

static void put_gids(const struct view *view)
{
	for (uint32_t index = 0; index < view->device->gids.count; index++)
		if (gid_table_at(&view->device->gids, index))
			put_gid(view, index);
}

void describe_port(const struct device *device, struct record *record)
{
	const struct view view = { .device = device, .record = record };

	put(&view, A(NODE_GUID), device->guid);
	put_port(&view);
	put(&view, A(NETDEV_INDEX), device->netdev_index);
	put_gids(&view);
}

static void describe_device(const struct view *view)
{
	const struct device *device = view->device;
	const struct device_settings *settings = &device->settings;

	put(view, A(DEV_TYPE), settings->type);
	put(view, A(NODE_TYPE), IBV_NODE_CA);
	record_put_text(view->record, A(FW_VERSION), PACKAGE_VERSION);
	put(view, A(NODE_GUID), device->guid);
	put(view, A(SYS_IMAGE_GUID), device->guid);
	put_port(view);
	if (settings->netdev[0]) {
		record_put_text(view->record, A(NETDEV_NAME), device->netdev_name);
		put(view, A(NETDEV_INDEX), device->netdev_index);
		put(view, A(STEERING), settings->steering);
		if (device->way_in != USNIC_STEERING_AUTO)
			put(view, A(WAY_IN), device->way_in);
		record_put_text(view->record, A(WAY_IN_REASON), device->way_in_reason.text);
		put(view, A(OTHER_NAMESPACES), settings->other_namespaces);
		if (device->last_change)
			put(view, A(PORT_CHANGE), device->last_change);
	}
	if (!view->details)
		return;
	put(view, A(VENDOR_ID), settings->vendor_id);
	put(view, A(PART_ID), settings->part_id);
	put(view, A(MAX_VF), settings->vfs);
	put(view, A(WQ_PER_VF), settings->slots[USNIC_POOL_WQ]);
	put(view, A(RQ_PER_VF), settings->slots[USNIC_POOL_RQ]);
	put(view, A(CQ_PER_VF), settings->slots[USNIC_POOL_CQ]);
	put(view, A(INTR_PER_VF), settings->slots[USNIC_POOL_INTR]);
	put(view, A(MAX_QP), device_limit(device, SCHEMA_QP));
	put(view, A(MAX_CQ), device_limit(device, SCHEMA_CQ));
	put(view, A(MAX_MR), device_limit(device, SCHEMA_MR));
	put(view, A(MAX_PD), device_limit(device, SCHEMA_PD));
	put_gids(view);
}

static void describe_counts(const struct view *view)
{
	const uint32_t *counts = view->device->counts;

	put(view, A(COUNT_PD), counts[SCHEMA_PD]);
	put(view, A(COUNT_CQ), counts[SCHEMA_CQ]);
	put(view, A(COUNT_QP), counts[SCHEMA_QP]);
	put(view, A(COUNT_CM_ID), counts[SCHEMA_CM_ID]);
	put(view, A(COUNT_MR), counts[SCHEMA_MR]);
	put(view, A(COUNT_CTX), counts[SCHEMA_CTX]);
	put(view, A(COUNT_SRQ), counts[SCHEMA_SRQ]);
	put(view, A(COUNT_XRCD), counts[SCHEMA_XRCD]);
	put(view, A(COUNT_VF), counts[SCHEMA_VF]);
	put(view, A(COUNT_FLOW), counts[SCHEMA_FLOW]);
	put(view, A(COUNT_AH), counts[SCHEMA_AH]);
}

static void put_slot(const struct view *view, int pool, uint32_t index, const struct qp *owner)
{
	size_t nest = record_nest_begin(view->record, A(SLOT));

	put(view, A(SLOT_POOL), pool);
	put(view, A(INDEX), index);
	put(view, A(SLOT_IN_USE), owner != NULL);
	if (owner) {
		put(view, A(LQPN), owner->tracked.id);
		put(view, A(QP_STATE), qp_status_read(owner).state);
		put(view, A(PID), owner->tracked.context->owner.pid);
		put(view, A(VF), owner->share.vf->index);
		if (!STAILQ_EMPTY(&owner->flows))
			put(view, A(FILTER_ID), STAILQ_FIRST(&owner->flows)->tracked.id);
	}
	record_nest_end(view->record, nest);
}

static void describe_vf(const struct view *view)
{
	static const enum usnic_attribute used[USNIC_POOL_COUNT] = {
		[USNIC_POOL_WQ] = A(WQ_USED),
		[USNIC_POOL_RQ] = A(RQ_USED),
		[USNIC_POOL_CQ] = A(CQ_USED),
		[USNIC_POOL_INTR] = A(INTR_USED),
	};
	const struct vf *vf = view->device->vfs[view->subject->vf_index];

	put(view, A(VF), view->subject->vf_index);
	put(view, A(USERS), vf ? vf->groups : 0);
	for (int pool = 0; pool < USNIC_POOL_COUNT; pool++)
		put(view, used[pool], vf ? vf->pools[pool].used : 0);
	if (vf)
		put(view, A(PDN), vf->pd->tracked.id);
	if (!view->details)
		return;
	for (int pool = 0; pool < USNIC_POOL_COUNT; pool++)
		for (uint32_t index = 0; index < view->device->settings.slots[pool]; index++)
			put_slot(view, pool, index, vf ? vf->pools[pool].slots[index].owner : NULL);
}

static void put_match(const struct view *view, const struct flow *flow)
{
	put(view, A(FILTER_ID), flow->tracked.id);
	put(view, A(FLOW_TRANSPORT), flow->transport);
	put(view, A(FLOW_NUMBER), flow->number);
}

static void describe_flow(const struct view *view)
{
	const struct flow *flow = (const struct flow *)view->subject->object;
	struct flow_traffic steered;

	put_match(view, flow);
	put(view, A(LQPN), flow->qp->tracked.id);
	put(view, A(VF), flow->qp->share.vf->index);
	if (!view->context->wire || !view->trusted)
		return;
	steered = view->device->core->port_hooks.read_steered(flow);
	put(view, A(FLOW_PACKETS), flow->relayed.packets + steered.packets);
	put(view, A(FLOW_BYTES), flow->relayed.bytes + steered.bytes);
	if (!view->details)
		return;
	put(view, A(FLOW_TC_PACKETS), steered.packets);
	put(view, A(FLOW_TC_BYTES), steered.bytes);
	put(view, A(FLOW_RELAY_PACKETS), flow->relayed.packets);
	put(view, A(FLOW_RELAY_BYTES), flow->relayed.bytes);
}

static void describe_context(const struct view *view)
{
	put(view, A(CTXN), view->context->tracked.id);
	if (!view->details)
		return;
	put(view, A(LINKS), view->context->links.count);
	put(view, A(MEMORY_SIZE), view->context->memory.used);
}

static void describe_pd(const struct view *view)
{
	const struct pd *pd = (const struct pd *)view->subject->object;

	put(view, A(PDN), pd->tracked.id);
	put(view, A(USERS), pd->users);
	put(view, A(CTXN), view->context->tracked.id);
}

static void describe_mr(const struct view *view)
{
	const struct mr *mr = (const struct mr *)view->subject->object;

	put(view, A(MRN), mr->tracked.id);
	put(view, A(RKEY), mr->key);
	put(view, A(LKEY), mr->key);
	put(view, A(IOVA), mr->iova);
	put(view, A(MR_LENGTH), mr->length);
	put(view, A(PDN), mr->pd->tracked.id);
	if (view->details)
		put(view, A(ACCESS), mr->access);
}

static void describe_ah(const struct view *view)
{
	const struct ah *ah = (const struct ah *)view->subject->object;

	put(view, A(AHN), ah->tracked.id);
	put(view, A(PDN), ah->pd->tracked.id);
	if (!view->details)
		return;
	put(view, A(SGID_INDEX), ah->address.sgid_index);
	record_put_bytes(view->record, A(DGID), ah->address.dgid, sizeof(ah->address.dgid));
	put(view, A(FLOW_LABEL), ah->address.flow_label);
	put(view, A(HOP_LIMIT), ah->address.hop_limit);
	put(view, A(TRAFFIC_CLASS), ah->address.traffic_class);
}

static void describe_mw(const struct view *view)
{
	const struct mw *mw = (const struct mw *)view->subject->object;
	struct window_slot slot;
	bool whole = mw_read(mw, &slot);

	put(view, A(MWN), mw->tracked.id);
	put(view, A(MW_TYPE), mw->type);
	put(view, A(RKEY), slot.key);
	put(view, A(PDN), mw->pd->tracked.id);
	if (!view->details || !whole)
		return;
	put(view, A(MW_BOUND), slot.mrn != 0);
	if (!slot.mrn)
		return;
	put(view, A(MRN), slot.mrn);
	put(view, A(IOVA), slot.address);
	put(view, A(MR_LENGTH), slot.length);
	put(view, A(ACCESS), slot.access & (ACCESS_REMOTE | IBV_ACCESS_ZERO_BASED));
	if (mw->type == IBV_MW_TYPE_2)
		put(view, A(LQPN), slot.qpn & QPN_MASK);
}

static void describe_cq(const struct view *view)
{
	const struct cq *cq = (const struct cq *)view->subject->object;
	struct cq_header header;

	put(view, A(CQN), cq->tracked.id);
	put(view, A(CQE), cq->size);
	put(view, A(USERS), cq->users);
	put(view, A(CTXN), view->context->tracked.id);
	if (!view->details)
		return;
	region_read(&view->context->memory, cq->region, 0, &header, sizeof(header));
	if (header.armed <= CQ_ARMED_ALL)
		put(view, A(CQ_ARMED), header.armed);
	put(view, A(CQ_OVERRUN), header.overrun != 0);
	put(view, A(MEMORY_SIZE), region_size(cq->region));
	snapshot_cq(cq, view->record);
}

/* Those that have been set since the last reset. */
static void put_qp_attributes(const struct view *view, const struct qp_attributes *attributes)
{
	const struct {
		uint32_t bit;
		enum usnic_attribute attribute;
		uint32_t value;
	} shown[] = {
		{ IBV_QP_ACCESS_FLAGS, A(ACCESS), attributes->access },
		{ IBV_QP_QKEY, A(QKEY), attributes->qkey },
		{ IBV_QP_AV, A(SGID_INDEX), attributes->sgid_index },
		{ IBV_QP_PATH_MTU, A(PATH_MTU), attributes->path_mtu },
		{ IBV_QP_TIMEOUT, A(TIMEOUT), attributes->timeout },
		{ IBV_QP_RETRY_CNT, A(RETRY_CNT), attributes->retry_cnt },
		{ IBV_QP_RNR_RETRY, A(RNR_RETRY), attributes->rnr_retry },
		{ IBV_QP_MIN_RNR_TIMER, A(MIN_RNR_TIMER), attributes->min_rnr_timer },
		{ IBV_QP_MAX_QP_RD_ATOMIC, A(MAX_RD_ATOMIC), attributes->max_rd_atomic },
		{ IBV_QP_MAX_DEST_RD_ATOMIC, A(MAX_DEST_RD_ATOMIC),
		  attributes->max_dest_rd_atomic },
	};

	for (size_t i = 0; i < ARRAY_SIZE(shown); i++)
		if (attributes->given & shown[i].bit)
			put(view, shown[i].attribute, shown[i].value);
	if (attributes->given & IBV_QP_AV)
		record_put_bytes(view->record, A(DGID), attributes->dgid, sizeof(attributes->dgid));
}

static void put_groups(const struct view *view, const struct qp *qp)
{
	const struct membership *member;

	LIST_FOREACH(member, &qp->memberships, in_qp) {
		size_t nest = record_nest_begin(view->record, A(QP_GROUP));

		record_put_bytes(view->record, A(MGID), &member->group->gid,
				 sizeof(member->group->gid));
		record_nest_end(view->record, nest);
	}
}

static void describe_qp(const struct view *view)
{
	const struct qp *qp = (const struct qp *)view->subject->object;
	const struct flow *flow;
	struct qp_header header;
	struct qp_status status;

	region_read(&view->context->memory, qp->region, 0, &header,
		    offsetof(struct qp_header, counters));
	status = qp_status_of(qp, header.error);
	put(view, A(PORT), DEVICE_PORT);
	put(view, A(LQPN), qp->tracked.id);
	put(view, A(QP_TYPE), qp->kind->type);
	put(view, A(QP_STATE), status.state);
	put(view, A(SQ_PSN), header.sq_psn & PSN_MASK);
	if (qp->kind->connected) {
		put(view, A(RQPN), qp->attributes.rqpn);
		put(view, A(RQ_PSN), header.rq_psn & PSN_MASK);
		put(view, A(PATH_MIG_STATE), qp->attributes.path_mig_state);
	}
	put(view, A(PDN), qp->pd->tracked.id);
	put_reference(view, A(SRQN), qp->srq);
	put_reference(view, A(XRCDN), qp->xrcd);
	put(view, A(VF), qp->share.vf->index);
	STAILQ_FOREACH(flow, &qp->flows, in_qp) {
		size_t nest = record_nest_begin(view->record, A(FLOW));

		put_match(view, flow);
		record_nest_end(view->record, nest);
	}
	if (!view->details)
		return;
	if (status.stopped)
		put(view, A(QP_ERROR), status.cause);
	put_reference(view, A(SEND_CQN), qp->send_cq);
	put_reference(view, A(RECV_CQN), qp->recv_cq);
	put_qp_attributes(view, &qp->attributes);
	if (header.send_window)
		put(view, A(SEND_WINDOW), header.send_window);
	if (header.rtt_us)
		put(view, A(RTT_US), header.rtt_us);
	put_groups(view, qp);
	snapshot_qp(qp, view->record);
}

static void describe_srq(const struct view *view)
{
	const struct srq *srq = (const struct srq *)view->subject->object;
	const struct qp *qp = TAILQ_FIRST(&srq->qps);
	uint32_t limit;

	put(view, A(SRQN), srq->tracked.id);
	put(view, A(SRQ_TYPE), srq->spec.xrcd ? IBV_SRQT_XRC : IBV_SRQT_BASIC);
	for (int shown = 0; qp && shown < SRQ_QPS_SHOWN; shown++, qp = TAILQ_NEXT(qp, in_srq))
		put(view, A(SRQ_LQPN), qp->tracked.id);
	put(view, A(USERS), srq->users);
	put(view, A(PDN), srq->spec.pd->tracked.id);
	put_reference(view, A(CQN), srq->spec.cq);
	put_reference(view, A(XRCDN), srq->spec.xrcd);
	if (!view->details)
		return;
	region_read(&view->context->memory, srq->region, offsetof(struct srq_header, limit), &limit,
		    sizeof(limit));
	put(view, A(MAX_RECV_SGE), srq->spec.max_sge);
	put(view, A(SRQ_LIMIT), MIN(limit, srq->spec.size));
	put(view, A(MEMORY_SIZE), region_size(srq->region));
	snapshot_srq(srq, view->record);
}

static void describe_xrcd(const struct view *view)
{
	const struct xrcd *xrcd = (const struct xrcd *)view->subject->object;

	put(view, A(XRCDN), xrcd->tracked.id);
	put(view, A(USERS), xrcd->users);
	put(view, A(PDN), xrcd->pd->tracked.id);
	put(view, A(CTXN), view->context->tracked.id);
	if (!view->details || !xrcd->file.inode)
		return;
	put(view, A(FILE_DEVICE), xrcd->file.device);
	put(view, A(FILE_INODE), xrcd->file.inode);
}

static void describe_cm_id(const struct view *view)
{
	cm_describe_tracked(view->subject->object, view->details, view->record);
}

static void describe_stat(const struct view *view)
{
	stat_describe(view->subject, view->record);
}

static void (*const handlers[SCHEMA_OBJECT_COUNT])(const struct view *view) = {
	[SCHEMA_DEV] = describe_device,	  [SCHEMA_RES] = describe_counts,
	[SCHEMA_VF] = describe_vf,	  [SCHEMA_FLOW] = describe_flow,
	[SCHEMA_CTX] = describe_context,  [SCHEMA_PD] = describe_pd,
	[SCHEMA_MR] = describe_mr,	  [SCHEMA_CQ] = describe_cq,
	[SCHEMA_QP] = describe_qp,	  [SCHEMA_STAT] = describe_stat,
	[SCHEMA_PROCESS] = describe_stat, [SCHEMA_CGROUP] = describe_stat,
	[SCHEMA_QPSTAT] = describe_stat,  [SCHEMA_SRQ] = describe_srq,
	[SCHEMA_XRCD] = describe_xrcd,	  [SCHEMA_AH] = describe_ah,
	[SCHEMA_MW] = describe_mw,	  [SCHEMA_CM_ID] = describe_cm_id,
};

static const struct context *holder_of(const struct subject *subject)
{
	const struct vf *vf;

	if (subject->type != SCHEMA_VF)
		return subject->object->context;
	vf = subject->object->device->vfs[subject->vf_index];
	return vf ? vf->pd->tracked.context : NULL;
}

int describe(const struct subject *subject, const struct viewer *viewer, struct record *record)
{
	const struct context *context = holder_of(subject);
	const struct owner *owner = context ? &context->owner : subject->object->owner;
	bool trusted = !owner || viewer->uid == 0 || viewer->uid == owner->uid;
	const struct view view = {
		.subject = subject,
		.device = subject->object->device,
		.context = context,
		.record = record,
		.trusted = trusted,
		.details = trusted && viewer->wants_details,
	};

	record_reset(record);
	put(&view, A(DEV_INDEX), view.device->tracked.id);
	record_put_text(record, A(DEV_NAME), view.device->settings.name);
	if (owner) {
		put(&view, A(PID), owner->pid);
		record_put_text(record, A(COMM), owner->comm);
		put(&view, A(UID), owner->uid);
	}
	handlers[subject->type](&view);
	return record->error;
}
