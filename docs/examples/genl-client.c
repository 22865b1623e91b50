/*
 * Lists the system daemon's devices and QPs over NETLINK_GENERIC, with stock libnl alone.
 *
 *     cc genl-client.c $(pkg-config --cflags --libs libnl-genl-3.0) -o genl-client
 *     sudo ./genl-client [DAEMON_USER]
 *
 * Any user can bind the daemon's port id while it is free, so answers count only if they come from
 * root or from DAEMON_USER, which is "usnic" by default.
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include <netlink/genl/ctrl.h>
#include <netlink/genl/genl.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <usnic/netlink.h>

static const struct nla_policy policy[USNIC_ATTR_COUNT] = {
	[USNIC_ATTR_DEV_NAME] = { .type = NLA_STRING },
	[USNIC_ATTR_LQPN] = { .type = NLA_U32 },
	[USNIC_ATTR_PID] = { .type = NLA_U32 },
};

/* libnl calls this first, for every message. */
static int check_sender(struct nl_msg *message, void *daemon_uid)
{
	const struct ucred *sender = nlmsg_get_creds(message);

	if (sender && nlmsg_get_src(message)->nl_pid == USNIC_GENL_PORT &&
	    (sender->uid == 0 || sender->uid == *(uid_t *)daemon_uid))
		return NL_OK;
	fputs("genl-client: the answer is not from the daemon's user\n", stderr);
	return -NLE_PERM;
}

static int print_object(struct nl_msg *message, void *unused)
{
	struct nlattr *fields[USNIC_ATTR_COUNT];
	int error = genlmsg_parse(nlmsg_hdr(message), 0, fields, USNIC_ATTR_COUNT - 1, policy);

	(void)unused;
	if (error)
		return error;
	if (!fields[USNIC_ATTR_DEV_NAME])
		return -NLE_MISSING_ATTR;
	printf("dev %s", nla_get_string(fields[USNIC_ATTR_DEV_NAME]));
	if (fields[USNIC_ATTR_LQPN])
		printf(" lqpn %u", nla_get_u32(fields[USNIC_ATTR_LQPN]));
	if (fields[USNIC_ATTR_PID])
		printf(" pid %u", nla_get_u32(fields[USNIC_ATTR_PID]));
	putchar('\n');
	return NL_OK;
}

static int dump(struct nl_sock *netlink, int family, enum usnic_command command)
{
	int sent = genl_send_simple(netlink, family, command, USNIC_GENL_VERSION, NLM_F_DUMP);

	return sent < 0 ? sent : nl_recvmsgs_default(netlink);
}

static int list(struct nl_sock *netlink, uid_t *daemon_uid)
{
	int error = genl_connect(netlink);
	int family;

	if (!error)
		error = nl_socket_set_passcred(netlink, 1);
	if (error)
		return error;
	/* The one call that a family in the kernel would not need. */
	nl_socket_set_peer_port(netlink, USNIC_GENL_PORT);
	nl_socket_modify_cb(netlink, NL_CB_MSG_IN, NL_CB_CUSTOM, check_sender, daemon_uid);
	nl_socket_modify_cb(netlink, NL_CB_VALID, NL_CB_CUSTOM, print_object, NULL);

	family = genl_ctrl_resolve(netlink, USNIC_GENL_NAME);
	if (family < 0)
		return family;
	error = dump(netlink, family, USNIC_CMD_DEV_GET);
	return error ? error : dump(netlink, family, USNIC_CMD_QP_GET);
}

int main(int argc, char **argv)
{
	const struct passwd *user = getpwnam(argc > 1 ? argv[1] : "usnic");
	uid_t daemon_uid = user ? user->pw_uid : 0;
	struct nl_sock *netlink = nl_socket_alloc();
	int error = netlink ? list(netlink, &daemon_uid) : -NLE_NOMEM;

	nl_socket_free(netlink);
	if (error)
		fprintf(stderr, "genl-client: cannot ask usnicd: %s\n", nl_geterror(error));
	return error ? EXIT_FAILURE : EXIT_SUCCESS;
}
