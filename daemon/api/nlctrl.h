/* The generic netlink controller. Only the kernel can register a family, so we answer for ours. */
#ifndef DAEMON_API_NLCTRL_H
#define DAEMON_API_NLCTRL_H

#include "common/refusal.h"
#include "daemon/api/reply.h"

enum {
	NLCTRL_VERSION = 2
};

/* Answers CTRL_CMD_GETFAMILY and CTRL_CMD_GETPOLICY. A dump is answered whole, with its NLMSG_DONE.
 */
int nlctrl_answer(const struct nlmsghdr *request, bool is_dump, struct reply *reply,
		  struct refusal *refusal);

#endif
