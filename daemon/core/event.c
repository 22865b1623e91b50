#include "daemon/core/event.h"

#include "daemon/core/core.h"
#include "daemon/core/device.h"
#include "daemon/core/flow.h"
#include "daemon/core/qp.h"

void event_subscribe(struct core *core, struct core_listener *listener)
{
	LIST_INSERT_HEAD(&core->listeners, listener, entry);
}

void event_unsubscribe(struct core_listener *listener)
{
	LIST_REMOVE(listener, entry);
}

static struct core_event event_about(enum core_event_kind kind, const struct tracked *object)
{
	return (struct core_event){
		.kind = kind,
		.subject = { .type = object->type, .object = object },
		.owner = object->context ? &object->context->owner : object->owner,
	};
}

static void announce(struct core_event event)
{
	struct core_listener *listener;

	LIST_FOREACH(listener, &event.subject.object->device->core->listeners, entry)
		listener->hear(listener, &event);
}

void event_created(struct tracked *object)
{
	if (object->announced)
		return;
	object->announced = true;
	announce(event_about(CORE_EVENT_CREATED, object));
}

void event_removed(struct tracked *object)
{
	if (!object->announced)
		return;
	object->announced = false;
	announce(event_about(CORE_EVENT_REMOVED, object));
}

void event_port_changed(const struct device *device)
{
	announce(event_about(CORE_EVENT_PORT, &device->tracked));
}

void event_state(const struct tracked *object, uint32_t old_state, uint32_t new_state)
{
	struct core_event event = event_about(CORE_EVENT_STATE, object);

	event.old_state = old_state;
	event.new_state = new_state;
	if (old_state != new_state)
		announce(event);
}

void event_qp_state(struct qp *qp, enum ibv_qp_state state)
{
	enum ibv_qp_state old_state = qp->announced_state;

	qp->announced_state = state;
	event_state(&qp->tracked, old_state, state);
}

void event_peer_silent(const struct qp *qp, const union ibv_gid *gid, uint32_t qpn)
{
	struct core_event event = event_about(CORE_EVENT_SILENT, &qp->tracked);

	event.peer_gid = gid;
	event.peer_qpn = qpn;
	announce(event);
}

static void announce_vf_if_alone(enum core_event_kind kind, const struct qp *qp)
{
	struct core_event event = event_about(kind, &qp->tracked);

	if (qp->share.vf->groups != 1)
		return;
	event.subject =
		(struct subject){ SCHEMA_VF, &qp->tracked.device->tracked, qp->share.vf->index };
	announce(event);
}

void event_qp_created(struct qp *qp)
{
	struct flow *flow;

	announce_vf_if_alone(CORE_EVENT_CREATED, qp);
	event_created(&qp->tracked);
	STAILQ_FOREACH(flow, &qp->flows, in_qp)
		event_created(&flow->tracked);
}

void event_qp_removed(struct qp *qp)
{
	struct flow *flow;

	if (!qp->tracked.announced)
		return;
	STAILQ_FOREACH(flow, &qp->flows, in_qp)
		event_removed(&flow->tracked);
	event_removed(&qp->tracked);
	announce_vf_if_alone(CORE_EVENT_REMOVED, qp);
}
