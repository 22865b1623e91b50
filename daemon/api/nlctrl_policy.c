#include "daemon/api/nlctrl_policy.h"

#include <netlink/genl/genl.h>

#include "daemon/api/nlctrl.h"
#include "proto/message.h"
#include "proto/schema.h"

/* The scratch message has far more room than any of these messages needs. */
static struct nl_msg *begin(struct reply *reply, const struct nlmsghdr *request)
{
	struct nl_msg *message = reply_begin(reply);

	genlmsg_put(message, request->nlmsg_pid, request->nlmsg_seq, GENL_ID_CTRL, 0, NLM_F_MULTI,
		    CTRL_CMD_GETPOLICY, NLCTRL_VERSION);
	nla_put_u16(message, CTRL_ATTR_FAMILY_ID, MESSAGE_FAMILY_ID);
	return message;
}

static int put_command(struct reply *reply, const struct nlmsghdr *request,
		       enum usnic_command command, uint32_t index)
{
	struct nl_msg *message = begin(reply, request);
	struct nlattr *commands = nla_nest_start(message, CTRL_ATTR_OP_POLICY);
	struct nlattr *indices = nla_nest_start(message, command);

	if (!(schema_commands[command].flags & SCHEMA_DUMP_ONLY))
		nla_put_u32(message, CTRL_ATTR_POLICY_DO, index);
	if (schema_commands[command].flags & SCHEMA_DUMP)
		nla_put_u32(message, CTRL_ATTR_POLICY_DUMP, index);
	nla_nest_end(message, indices);
	nla_nest_end(message, commands);
	return reply_commit(reply);
}

static void put_unsigned(struct nl_msg *message, enum netlink_attribute_type type, uint64_t max)
{
	nla_put_u32(message, NL_POLICY_TYPE_ATTR_TYPE, type);
	nla_put_u64(message, NL_POLICY_TYPE_ATTR_MIN_VALUE_U, 0);
	nla_put_u64(message, NL_POLICY_TYPE_ATTR_MAX_VALUE_U, max);
}

static void put_rule(struct nl_msg *message, struct nla_policy policy)
{
	switch (policy.type) {
	case NLA_U8:
		put_unsigned(message, NL_ATTR_TYPE_U8, UINT8_MAX);
		break;
	case NLA_U32:
		put_unsigned(message, NL_ATTR_TYPE_U32, UINT32_MAX);
		break;
	case NLA_U64:
		put_unsigned(message, NL_ATTR_TYPE_U64, UINT64_MAX);
		break;
	case NLA_STRING:
		/* libnl's length counts the NUL, and the kernel's does not. */
		nla_put_u32(message, NL_POLICY_TYPE_ATTR_TYPE, NL_ATTR_TYPE_NUL_STRING);
		nla_put_u32(message, NL_POLICY_TYPE_ATTR_MAX_LENGTH, policy.maxlen - 1);
		break;
	case NLA_NESTED:
		nla_put_u32(message, NL_POLICY_TYPE_ATTR_TYPE, NL_ATTR_TYPE_NESTED);
		break;
	default:
		nla_put_u32(message, NL_POLICY_TYPE_ATTR_TYPE, NL_ATTR_TYPE_BINARY);
		nla_put_u32(message, NL_POLICY_TYPE_ATTR_MIN_LENGTH, policy.minlen);
		nla_put_u32(message, NL_POLICY_TYPE_ATTR_MAX_LENGTH, policy.maxlen);
	}
}

static int put_attribute(struct reply *reply, const struct nlmsghdr *request, uint32_t index,
			 enum usnic_attribute attribute)
{
	struct nl_msg *message = begin(reply, request);
	struct nlattr *policies = nla_nest_start(message, CTRL_ATTR_POLICY);
	struct nlattr *policy = nla_nest_start(message, (int)index);
	struct nlattr *rule = nla_nest_start(message, attribute);

	put_rule(message, message_policy(attribute));
	nla_nest_end(message, rule);
	nla_nest_end(message, policy);
	nla_nest_end(message, policies);
	return reply_commit(reply);
}

static int put_policy(struct reply *reply, const struct nlmsghdr *request,
		      const struct schema_command *command, uint32_t index)
{
	int error = 0;

	for (unsigned int attribute = 1; !error && attribute < USNIC_ATTR_COUNT; attribute++)
		if (schema_list_has(command->required, attribute) ||
		    schema_list_has(command->optional, attribute))
			error = put_attribute(reply, request, index, attribute);
	return error;
}

int nlctrl_put_policies(struct reply *reply, const struct nlmsghdr *request,
			enum usnic_command first, enum usnic_command last)
{
	int error = 0;

	for (unsigned int command = first; !error && command <= last; command++)
		error = put_command(reply, request, command, command - first);
	for (unsigned int command = first; !error && command <= last; command++)
		error = put_policy(reply, request, &schema_commands[command], command - first);
	return error;
}
