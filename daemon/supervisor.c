#include "daemon/supervisor.h"

#include <errno.h>
#include <stdlib.h>
#include <systemd/sd-daemon.h>

#include "common/util.h"
#include "daemon/core/device.h"
#include "daemon/core/event.h"
#include "daemon/log.h"

enum {
	USEC_PER_SEC = 1000000,
	/* So that one late turn of the loop is not taken for a hang. */
	PINGS_PER_WATCHDOG_PERIOD = 3,
};

/* A burst of changes makes one status line. */
static const struct timeval status_delay = { .tv_usec = 250000 };

static const struct {
	enum log_kind kind;
	const char *verb;
} device_news[] = {
	[CORE_EVENT_CREATED] = { LOG_KIND_DEVICE_ADDED, "added" },
	[CORE_EVENT_PORT] = { LOG_KIND_DEVICE_CHANGED, "changed" },
	[CORE_EVENT_REMOVED] = { LOG_KIND_DEVICE_REMOVED, "removed" },
};

struct supervisor {
	struct core *core;
	struct core_listener listener;
	/* Each NULL unless a manager wants it. */
	struct event *status_timer;
	struct event *watchdog_timer;
};

static const char *plural(uint32_t count)
{
	return count == 1 ? "" : "s";
}

static void send_status(const struct core *core, const char *preamble)
{
	uint32_t devices = core->trackers[SCHEMA_DEV].by_id.count;
	uint32_t contexts = core->trackers[SCHEMA_CTX].by_id.count;
	uint32_t qps = core->trackers[SCHEMA_QP].by_id.count;

	(void)sd_notifyf(false, "%sSTATUS=%u device%s, %u context%s, %u QP%s", preamble, devices,
			 plural(devices), contexts, plural(contexts), qps, plural(qps));
}

static void on_status_due(evutil_socket_t unused, short what, void *core)
{
	(void)unused;
	(void)what;
	send_status(core, "");
}

static void on_watchdog_due(evutil_socket_t unused, short what, void *argument)
{
	(void)unused;
	(void)what;
	(void)argument;
	(void)sd_notify(false, "WATCHDOG=1");
}

static void log_device(const struct device *device, enum core_event_kind kind)
{
	const struct log_fields fields = { device_news[kind].kind, device->settings.name, NULL };

	if (kind == CORE_EVENT_REMOVED || !device->settings.netdev[0])
		log_about(LOG_INFO, &fields, "%s device %s", device_news[kind].verb, fields.device);
	else
		log_about(LOG_INFO, &fields, "%s device %s: port %s, %s %s", device_news[kind].verb,
			  fields.device,
			  schema_value_name(USNIC_ATTR_PORT_STATE, device->port_state),
			  device->netdev_index ? "on" : "waiting for the interface",
			  device->netdev_name);
}

static void hear(struct core_listener *listener, const struct core_event *event)
{
	struct supervisor *supervisor = container_of(listener, struct supervisor, listener);

	if (event->subject.type == SCHEMA_DEV)
		log_device(event->subject.object->device, event->kind);
	if (supervisor->status_timer && !evtimer_pending(supervisor->status_timer, NULL))
		evtimer_add(supervisor->status_timer, &status_delay);
}

static int start_timers(struct supervisor *supervisor, struct event_base *loop)
{
	struct timeval interval;
	uint64_t usec;

	if (!secure_getenv("NOTIFY_SOCKET"))
		return 0;
	supervisor->status_timer = evtimer_new(loop, on_status_due, supervisor->core);
	if (!supervisor->status_timer)
		return -ENOMEM;
	if (sd_watchdog_enabled(false, &usec) <= 0)
		return 0;
	usec /= PINGS_PER_WATCHDOG_PERIOD;
	interval.tv_sec = (time_t)(usec / USEC_PER_SEC);
	interval.tv_usec = (suseconds_t)(usec % USEC_PER_SEC);
	supervisor->watchdog_timer = event_new(loop, -1, EV_PERSIST, on_watchdog_due, NULL);
	if (!supervisor->watchdog_timer || event_add(supervisor->watchdog_timer, &interval) < 0)
		return -ENOMEM;
	return 0;
}

static void destroy(struct supervisor *supervisor)
{
	if (!supervisor)
		return;
	if (supervisor->status_timer)
		event_free(supervisor->status_timer);
	if (supervisor->watchdog_timer)
		event_free(supervisor->watchdog_timer);
	free(supervisor);
}

static int start(struct daemon *daemon, void **ret_state, struct refusal *refusal)
{
	struct supervisor *supervisor = malloc(sizeof(*supervisor));
	struct tracked *object;

	if (supervisor)
		*supervisor = (struct supervisor){ .core = &daemon->core, .listener.hear = hear };
	if (!supervisor || start_timers(supervisor, daemon->loop)) {
		destroy(supervisor);
		return refuse(refusal, -ENOMEM, "there is no memory to report to systemd");
	}
	TAILQ_FOREACH(object, &daemon->core.trackers[SCHEMA_DEV].by_age, by_age)
		log_device(object->device, CORE_EVENT_CREATED);
	event_subscribe(&daemon->core, &supervisor->listener);
	send_status(&daemon->core, "READY=1\n");
	*ret_state = supervisor;
	return 0;
}

static void stop(void *state)
{
	struct supervisor *supervisor = state;

	(void)sd_notify(false, "STOPPING=1\nSTATUS=");
	event_unsubscribe(&supervisor->listener);
	destroy(supervisor);
}

const struct service supervisor_service = { .start = start, .stop = stop };
