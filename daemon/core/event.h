/* What happens to objects, for those who watch: monitors, bus subscribers, counters. */
#ifndef DAEMON_CORE_EVENT_H
#define DAEMON_CORE_EVENT_H

#include "daemon/core/describe.h"

struct qp;

enum core_event_kind {
	/* The object is whole. A creation that fails is never heard of. */
	CORE_EVENT_CREATED,
	/* The object is still whole, and goes once the listeners return. */
	CORE_EVENT_REMOVED,
	/* A QP or a connection id has entered another state. */
	CORE_EVENT_STATE,
	/* A device's port or settings have changed. */
	CORE_EVENT_PORT,
	/* An SRD QP has given up on a peer. */
	CORE_EVENT_SILENT,
};

struct core_event {
	enum core_event_kind kind;
	/* Ready for describe(). */
	struct subject subject;
	/* Whose it is; NULL for a device, which is everybody's. */
	const struct owner *owner;
	/* For CORE_EVENT_STATE: values of the attribute that the object's schema names. */
	uint32_t old_state;
	uint32_t new_state;
	/* For CORE_EVENT_SILENT. */
	const union ibv_gid *peer_gid;
	uint32_t peer_qpn;
};

struct core_listener {
	/* Called at once, in the middle of the change: it may look, but must change nothing. */
	void (*hear)(struct core_listener *listener, const struct core_event *event);
	LIST_ENTRY(core_listener) entry;
};

void event_subscribe(struct core *core, struct core_listener *listener);
void event_unsubscribe(struct core_listener *listener);

/* For the core. The first two each act once for an object, and in this order only. */
void event_created(struct tracked *object);
void event_removed(struct tracked *object);
void event_port_changed(const struct device *device);
/* Does nothing if the states are the same. */
void event_state(const struct tracked *object, uint32_t old_state, uint32_t new_state);
/* Does nothing unless the state differs from the last one announced. */
void event_qp_state(struct qp *qp, enum ibv_qp_state state);
void event_peer_silent(const struct qp *qp, const union ibv_gid *gid, uint32_t qpn);
/* A QP brings its flows with it, and its VF if it is the first or the last there. */
void event_qp_created(struct qp *qp);
void event_qp_removed(struct qp *qp);

#endif
