/* The run command, which starts a program on the device. */
#ifndef CLIENT_CTL_RUN_H
#define CLIENT_CTL_RUN_H

#include "client/ctl/command.h"
#include "client/ctl/launch.h"

#define RUN_USAGE "[--type roce|efa|iwarp] [--netdev IF] [--private] -- COMMAND..."

int run_program(struct invocation *invocation);

/* Finds or adds the device on an interface, or with NULL on none, and makes it the only one seen.
 */
int run_select_device(struct lease *lease, const char *netdev, struct refusal *refusal);

#endif
