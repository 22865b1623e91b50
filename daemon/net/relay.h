/* The way in that needs no privilege: the daemon reads port 4791 and passes each frame on. */
#ifndef DAEMON_NET_RELAY_H
#define DAEMON_NET_RELAY_H

#include "common/refusal.h"

struct device;
struct relay;

int relay_create(struct device *device, struct relay **ret_relay, struct refusal *refusal);
void relay_destroy(struct relay *relay);

/* Passes on one batch, and leaves the rest for the loop's next round. Never blocks. */
void relay_take_turn(struct relay *relay, int socket);
/* The next turn will have another socket. */
void relay_forget_socket(struct relay *relay);

#endif
