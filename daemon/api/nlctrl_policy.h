/* What each command accepts, in the form of the kernel's policy dumps. */
#ifndef DAEMON_API_NLCTRL_POLICY_H
#define DAEMON_API_NLCTRL_POLICY_H

#include "daemon/api/reply.h"

/* Each command from first to last has a policy of its own; they are numbered from 0. */
int nlctrl_put_policies(struct reply *reply, const struct nlmsghdr *request,
			enum usnic_command first, enum usnic_command last);

#endif
