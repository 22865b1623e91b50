#include "daemon/api/nlctrl.h"

#include <errno.h>
#include <netlink/genl/genl.h>
#include <string.h>

#include "daemon/api/nlctrl_policy.h"
#include "proto/message.h"
#include "proto/schema.h"

static const struct nla_policy policy[CTRL_ATTR_MAX + 1] = {
	[CTRL_ATTR_FAMILY_ID] = { .type = NLA_U16 },
	[CTRL_ATTR_FAMILY_NAME] = { .type = NLA_STRING, .maxlen = GENL_NAMSIZ },
	[CTRL_ATTR_OP] = { .type = NLA_U32 },
};

static void put_operations(struct nl_msg *message)
{
	struct nlattr *list = nla_nest_start(message, CTRL_ATTR_OPS);

	for (int command = USNIC_CMD_UNSPEC + 1; command < USNIC_CMD_COUNT; command++) {
		struct nlattr *operation = nla_nest_start(message, command);
		uint32_t flags = GENL_CMD_CAP_HASPOL;

		if (!(schema_commands[command].flags & SCHEMA_DUMP_ONLY))
			flags |= GENL_CMD_CAP_DO;
		if (schema_commands[command].flags & SCHEMA_DUMP)
			flags |= GENL_CMD_CAP_DUMP;
		nla_put_u32(message, CTRL_ATTR_OP_ID, command);
		nla_put_u32(message, CTRL_ATTR_OP_FLAGS, flags);
		nla_nest_end(message, operation);
	}
	nla_nest_end(message, list);
}

/* An empty reply has far more room than this needs. */
static void put_family(struct reply *reply, const struct nlmsghdr *request, int flags)
{
	struct nl_msg *message = reply_begin(reply);

	genlmsg_put(message, request->nlmsg_pid, request->nlmsg_seq, GENL_ID_CTRL, 0, flags,
		    CTRL_CMD_NEWFAMILY, NLCTRL_VERSION);
	nla_put_string(message, CTRL_ATTR_FAMILY_NAME, USNIC_GENL_NAME);
	nla_put_u16(message, CTRL_ATTR_FAMILY_ID, MESSAGE_FAMILY_ID);
	nla_put_u32(message, CTRL_ATTR_VERSION, USNIC_GENL_VERSION);
	nla_put_u32(message, CTRL_ATTR_HDRSIZE, 0);
	nla_put_u32(message, CTRL_ATTR_MAXATTR, USNIC_ATTR_COUNT - 1);
	put_operations(message);
	(void)reply_commit(reply);
}

static int check_family(struct nlattr *name, struct nlattr *id, struct refusal *refusal)
{
	if (!name && !id)
		return refuse(refusal, -EINVAL, "a family look-up needs a name or an id");
	if (name && strcmp(nla_get_string(name), USNIC_GENL_NAME) != 0)
		return refuse(refusal, -ENOENT, "there is no netlink family %s",
			      nla_get_string(name));
	if (!name && nla_get_u16(id) != MESSAGE_FAMILY_ID)
		return refuse(refusal, -ENOENT, "there is no netlink family %u", nla_get_u16(id));
	return 0;
}

static int answer_policy(const struct nlmsghdr *request, bool is_dump, struct nlattr **attributes,
			 struct reply *reply, struct refusal *refusal)
{
	uint32_t first = USNIC_CMD_UNSPEC + 1;
	uint32_t last = USNIC_CMD_COUNT - 1;
	int error;

	if (!is_dump)
		return refuse(refusal, -EOPNOTSUPP, "a policy look-up must be a dump");
	error = check_family(attributes[CTRL_ATTR_FAMILY_NAME], attributes[CTRL_ATTR_FAMILY_ID],
			     refusal);
	if (error)
		return error;
	if (attributes[CTRL_ATTR_OP]) {
		uint32_t command = nla_get_u32(attributes[CTRL_ATTR_OP]);

		if (command < first || command > last)
			return refuse(refusal, -ENOENT, "command %u is unknown", command);
		first = last = command;
	}
	error = nlctrl_put_policies(reply, request, first, last);
	if (error)
		return refuse(refusal, error, "the daemon cannot encode its policies");
	reply_put_end(reply, request, NLMSG_DONE, 0, NULL);
	return 0;
}

int nlctrl_answer(const struct nlmsghdr *request, bool is_dump, struct reply *reply,
		  struct refusal *refusal)
{
	const struct genlmsghdr *generic = nlmsg_data(request);
	struct nlattr *attributes[CTRL_ATTR_MAX + 1];
	int error;

	if (genlmsg_parse((struct nlmsghdr *)request, 0, attributes, CTRL_ATTR_MAX, policy) < 0)
		return refuse(refusal, -EINVAL, "the nlctrl request is malformed");
	if (generic->cmd == CTRL_CMD_GETPOLICY)
		return answer_policy(request, is_dump, attributes, reply, refusal);
	if (generic->cmd != CTRL_CMD_GETFAMILY)
		return refuse(refusal, -EOPNOTSUPP, "nlctrl command %u is not supported",
			      generic->cmd);
	if (is_dump) {
		put_family(reply, request, NLM_F_MULTI);
		reply_put_end(reply, request, NLMSG_DONE, 0, NULL);
		return 0;
	}
	error = check_family(attributes[CTRL_ATTR_FAMILY_NAME], attributes[CTRL_ATTR_FAMILY_ID],
			     refusal);
	if (!error)
		put_family(reply, request, 0);
	return error;
}
