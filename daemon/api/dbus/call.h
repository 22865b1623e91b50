/* The tables of methods and signals, and one call on its way from message to reply. */
#ifndef DAEMON_API_DBUS_CALL_H
#define DAEMON_API_DBUS_CALL_H

#include "daemon/api/dbus/path.h"
#include "daemon/api/dbus/peer.h"

struct bus_call {
	struct bus_peer *peer;
	struct core *core;
	sd_bus_message *message;
	struct bus_node node;
	/* The object at the path, as the caller may see it; empty for other nodes. */
	struct record object;

	/* For the handler to fill. */
	sd_bus_message *reply;
	/* Whether the handler has arranged to be called again, and so nothing is sent now. */
	bool deferred;
	struct refusal refusal;
	/* For a refusal that its errno does not name well enough. */
	const char *error_name;
};

typedef int (*bus_handler)(struct bus_call *call);

/* A list of these ends with a NULL type; NULL is an empty list. */
struct bus_argument {
	const char *type;
	const char *name;
};

/* A method, or else a signal, which has neither handler nor inputs. */
struct bus_member {
	const char *name;
	bus_handler handler;
	const struct bus_argument *in;
	const struct bus_argument *out;
};

struct bus_interface {
	const char *name;
	bool on_manager_only;
	/* Ends with a NULL name. */
	const struct bus_member *members;
};

/* Ends with a NULL name. */
extern const struct bus_interface bus_interfaces[];

bool bus_node_has(const struct bus_node *node, const struct bus_interface *interface);

/* Whether a call is small, and fits a method. If not, it has been refused and must not be kept. */
bool bus_call_screen(struct bus_peer *peer, sd_bus_message *message);
/* Checks the caller and the path of a screened call, and runs its method. */
void bus_call_dispatch(struct bus_peer *peer, sd_bus_message *message);
/* Runs a handler on a message from its start, and sends the reply or the refusal. */
void bus_call_run(struct bus_peer *peer, sd_bus_message *message, bus_handler handler);

void bus_reply_refusal(struct bus_peer *peer, sd_bus_message *message, int error,
		       const char *sentence);

#endif
