/* The commands of the family: each unpacks a request, calls the core and packs the result. */
#ifndef DAEMON_API_COMMANDS_H
#define DAEMON_API_COMMANDS_H

#include "daemon/api/connection.h"

/* A request that has passed the schema's checks, on its way to an answer. */
struct call {
	struct connection *connection;
	const struct nlmsghdr *header;
	enum usnic_command command;
	bool is_dump;
	const struct field *request;

	/* Sent unless it stays empty. */
	struct record *response;
	/* Takes the descriptors to pass. */
	struct reply *reply;
	struct refusal *refusal;
	/* Set if success needs no acknowledgement now, because the answer brings its own end. */
	bool ends_itself;
};

int command_run(struct call *call);

#endif
