/* The port of an open device, which changes as its interface does. */
#ifndef CLIENT_LIB_PORT_H
#define CLIENT_LIB_PORT_H

#include "client/lib/context.h"

/* A copy of the device as it is now. Takes the engine's lock. */
struct device_info port_snapshot(struct context *context);

/* Under the engine's lock. The first gives the engine what context->device says. */
void port_tell_engine(struct context *context);
void port_take_notice(struct engine *engine, const struct field *notice, struct fd_list *fds);

#endif
