#include "daemon/net/bound.h"

#include <errno.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "common/util.h"

enum {
	/* A listing can skip a socket when others close meanwhile. */
	LISTINGS_MAX = 3,
	DUMP_PART_SIZE = 8192,
	/* Of /proc/net/udp. */
	COLUMN_LOCAL = 1,
	COLUMN_INODE = 9,
};

static int search_dump(int diag, uint64_t cookie, struct sockaddr_in *address)
{
	_Alignas(struct nlmsghdr) char part[DUMP_PART_SIZE];
	ssize_t left;

	while ((left = recv(diag, part, sizeof(part), MSG_DONTWAIT)) > 0) {
		for (struct nlmsghdr *header = (void *)part; NLMSG_OK(header, left);
		     header = NLMSG_NEXT(header, left)) {
			const struct inet_diag_msg *entry = NLMSG_DATA(header);
			const int *status = NLMSG_DATA(header);

			if (header->nlmsg_type != SOCK_DIAG_BY_FAMILY)
				return *status < 0 ? *status : -ESRCH;
			if (entry->id.idiag_cookie[0] != (uint32_t)cookie ||
			    entry->id.idiag_cookie[1] != cookie >> 32)
				continue;
			address->sin_addr.s_addr = entry->id.idiag_src[0];
			address->sin_port = entry->id.idiag_sport;
			return 0;
		}
	}
	return -EIO;
}

static int ask_sock_diag(int fd, struct sockaddr_in *address)
{
	const struct {
		struct nlmsghdr header;
		struct inet_diag_req_v2 body;
	} request = {
		{ .nlmsg_len = sizeof(request),
		  .nlmsg_type = SOCK_DIAG_BY_FAMILY,
		  .nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP },
		{ .sdiag_family = AF_INET, .sdiag_protocol = IPPROTO_UDP, .idiag_states = ~0U },
	};
	uint64_t cookie;
	socklen_t size = sizeof(cookie);
	int diag;
	int error;

	if (getsockopt(fd, SOL_SOCKET, SO_COOKIE, &cookie, &size) < 0)
		return -errno;
	diag = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
	if (diag < 0)
		return -errno;
	if (send(diag, &request, sizeof(request), 0) < 0)
		error = -errno;
	else
		error = search_dump(diag, cookie, address);
	close(diag);
	return error;
}

static bool match_line(char *line, ino_t inode, struct sockaddr_in *address)
{
	char *columns[COLUMN_INODE + 1];
	char *rest = NULL;

	for (size_t i = 0; i < ARRAY_SIZE(columns); i++) {
		columns[i] = strtok_r(i ? NULL : line, " ", &rest);
		if (!columns[i])
			return false;
	}
	if (strtoull(columns[COLUMN_INODE], NULL, 10) != inode)
		return false;
	address->sin_addr.s_addr = strtoul(columns[COLUMN_LOCAL], &rest, 16);
	address->sin_port = htons(strtoul(rest + 1, NULL, 16));
	return true;
}

/* Slower, for a kernel without udp_diag. */
static int read_proc(int fd, struct sockaddr_in *address)
{
	struct stat status;
	char line[256];
	bool found = false;
	FILE *table = fstat(fd, &status) < 0 ? NULL : fopen("/proc/self/net/udp", "re");

	if (!table)
		return -errno;
	while (!found && fgets(line, sizeof(line), table))
		found = match_line(line, status.st_ino, address);
	(void)fclose(table);
	return found ? 0 : -ESRCH;
}

int bound_address(int fd, struct sockaddr_in *ret_address)
{
	struct sockaddr_in address = { .sin_family = AF_INET };
	int error = -ESRCH;

	for (int i = 0; i < LISTINGS_MAX && error == -ESRCH; i++) {
		error = ask_sock_diag(fd, &address);
		if (error && error != -ESRCH)
			error = read_proc(fd, &address);
	}
	if (!error)
		*ret_address = address;
	return error;
}
