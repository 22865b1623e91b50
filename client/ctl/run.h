/* The run command, which starts a program on the device. */
#ifndef CLIENT_CTL_RUN_H
#define CLIENT_CTL_RUN_H

#include "client/ctl/command.h"

#define RUN_USAGE "[--type roce|efa|iwarp] [--netdev IF] [--private] -- COMMAND..."

int run_program(struct invocation *invocation);

#endif
