#include "daemon/core/restrack.h"

#include <errno.h>

#include "daemon/core/context.h"
#include "daemon/core/core.h"
#include "daemon/core/device.h"
#include "daemon/core/number.h"

/* A type that is absent here is recorded as part of another. */
static const enum ledger_kind ledger_kinds[SCHEMA_OBJECT_COUNT] = {
	[SCHEMA_DEV] = LEDGER_DEVICE, [SCHEMA_CTX] = LEDGER_CONTEXT, [SCHEMA_PD] = LEDGER_PD,
	[SCHEMA_MR] = LEDGER_MR,      [SCHEMA_CQ] = LEDGER_CQ,	     [SCHEMA_QP] = LEDGER_QP,
	[SCHEMA_AH] = LEDGER_AH,      [SCHEMA_SRQ] = LEDGER_SRQ,     [SCHEMA_XRCD] = LEDGER_XRCD,
	[SCHEMA_MW] = LEDGER_MW,
};

/* A type that is absent here is bounded by another: flows by QPs and ports, contexts by
 * connections, and XRC domains by the PDs that they hold. */
static const struct {
	bool applies;
	enum quota_kind kind;
} quotas[SCHEMA_OBJECT_COUNT] = {
	[SCHEMA_PD] = { true, QUOTA_PDS }, [SCHEMA_MR] = { true, QUOTA_MRS },
	[SCHEMA_AH] = { true, QUOTA_AHS }, [SCHEMA_CQ] = { true, QUOTA_CQS },
	[SCHEMA_QP] = { true, QUOTA_QPS }, [SCHEMA_SRQ] = { true, QUOTA_SRQS },
	[SCHEMA_MW] = { true, QUOTA_MWS },
};

static void refund(const struct tracked *object)
{
	if (quotas[object->type].applies)
		quota_refund(object->context->tenant, quotas[object->type].kind, 1);
}

void tracker_init(struct tracker *tracker)
{
	*tracker = (struct tracker){ 0 };
	TAILQ_INIT(&tracker->by_age);
}

void tracker_done(struct tracker *tracker)
{
	idmap_done(&tracker->by_id);
}

static int take_number(struct tracker *tracker, struct tracked *object)
{
	/* Devices count from 0, as the kernel's do; elsewhere 0 is left to mean "none". */
	struct number_range range = { object->type == SCHEMA_DEV ? 0 : 1,
				      object->type == SCHEMA_SRQ ? SRQN_MASK : INT32_MAX };
	int error = 0;

	if (!object->id)
		error = number_pick_from(&tracker->by_id, range, tracker->next_id, &object->id);
	return error ? error : idmap_add(&tracker->by_id, object->id, object);
}

static int enter(struct tracked *object, struct refusal *refusal)
{
	struct device *device = object->device;
	struct tracker *tracker = &device->core->trackers[object->type];
	const char *name = schema_objects[object->type].name;
	uint32_t limit = device_limit(device, object->type);
	int error = 0;

	if (device->counts[object->type] >= limit)
		return refuse(refusal, -ENOMEM, "%s already has its limit of %u %s objects",
			      device->settings.name, limit, name);
	if (ledger_kinds[object->type])
		error = ledger_reserve(&device->core->ledger, &object->ledger_slot, refusal);
	if (error)
		return error;
	error = take_number(tracker, object);
	if (error) {
		ledger_release(&device->core->ledger, &object->ledger_slot);
		return refuse(refusal, error, "there is no room to track another %s", name);
	}
	tracker->next_id = object->id + 1;
	object->serial = ++tracker->last_serial;
	TAILQ_INSERT_TAIL(&tracker->by_age, object, by_age);
	if (object->context) {
		LIST_INSERT_HEAD(&object->context->objects[object->type], object, in_context);
		object->context->counts[object->type]++;
	}
	device->counts[object->type]++;
	return 0;
}

int restrack_add(struct tracked *object, struct refusal *refusal)
{
	int error = 0;

	if (quotas[object->type].applies)
		error = quota_charge(object->context->tenant, quotas[object->type].kind, 1,
				     refusal);
	if (error)
		return error;
	error = enter(object, refusal);
	if (error)
		refund(object);
	return error;
}

void restrack_remove(struct tracked *object)
{
	struct restrack_cursor *cursor;
	struct tracker *tracker;

	if (!object->serial)
		return;
	tracker = &object->device->core->trackers[object->type];
	LIST_FOREACH(cursor, &tracker->cursors, entry)
		if (cursor->next == object)
			restrack_cursor_advance(cursor);
	object->device->counts[object->type]--;
	if (object->context) {
		LIST_REMOVE(object, in_context);
		object->context->counts[object->type]--;
	}
	TAILQ_REMOVE(&tracker->by_age, object, by_age);
	idmap_remove(&tracker->by_id, object->id);
	ledger_release(&object->device->core->ledger, &object->ledger_slot);
	refund(object);
	object->serial = 0;
}

void restrack_save(struct tracked *object, struct ledger_entry *entry)
{
	entry->kind = ledger_kinds[object->type];
	entry->id = object->id;
	entry->device_index = object->device->tracked.id;
	entry->ctxn = object->context ? object->context->tracked.id : 0;
	ledger_write(&object->device->core->ledger, &object->ledger_slot, entry);
}

void *restrack_find(const struct core *core, enum schema_object_type type, uint32_t id)
{
	return idmap_get(&core->trackers[type].by_id, id);
}

void *restrack_find_own(const struct context *context, enum schema_object_type type, uint32_t id,
			struct refusal *refusal)
{
	struct tracked *object = restrack_find(context->tracked.device->core, type, id);

	if (object && object->context == context)
		return object;
	refusal_set(refusal, "this context has no %s %u", schema_objects[type].name, id);
	return NULL;
}

void restrack_cursor_open(struct restrack_cursor *cursor, struct tracker *tracker)
{
	cursor->next = TAILQ_FIRST(&tracker->by_age);
	cursor->last_serial = tracker->last_serial;
	LIST_INSERT_HEAD(&tracker->cursors, cursor, entry);
}

struct tracked *restrack_cursor_peek(const struct restrack_cursor *cursor)
{
	return cursor->next && cursor->next->serial <= cursor->last_serial ? cursor->next : NULL;
}

void restrack_cursor_advance(struct restrack_cursor *cursor)
{
	cursor->next = TAILQ_NEXT(cursor->next, by_age);
}

void restrack_cursor_close(struct restrack_cursor *cursor)
{
	LIST_REMOVE(cursor, entry);
}
