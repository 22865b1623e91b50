#include "common/fdpass.h"

#include <errno.h>
#include <netinet/in.h>
#include <string.h>
#include <sys/socket.h>

#include "common/util.h"

union fd_control {
	struct cmsghdr header;
	char space[CMSG_SPACE(FD_LIST_MAX * sizeof(int))];
};

void fd_list_close(struct fd_list *list)
{
	while (list->count)
		close_fd(&list->fds[--list->count]);
}

int fd_socket_option(int fd, int name)
{
	socklen_t size = sizeof(int);
	int value;

	return getsockopt(fd, SOL_SOCKET, name, &value, &size) < 0 ? -1 : value;
}

bool fd_is_udp_socket(int fd)
{
	return fd_socket_option(fd, SO_DOMAIN) == AF_INET &&
	       fd_socket_option(fd, SO_TYPE) == SOCK_DGRAM &&
	       fd_socket_option(fd, SO_PROTOCOL) == IPPROTO_UDP;
}

int fdpass_send(int socket, const void *data, size_t size, const struct fd_list *list, int flags)
{
	struct iovec vector = { (void *)data, size };
	struct msghdr message = { .msg_iov = &vector, .msg_iovlen = 1 };
	union fd_control control = { .space = { 0 } };

	flags |= MSG_NOSIGNAL;
	/* The kernel has less to copy and check than for sendmsg(). */
	if (!list || !list->count)
		return TEMP_FAILURE_RETRY(send(socket, data, size, flags)) < 0 ? -errno : 0;
	control.header.cmsg_level = SOL_SOCKET;
	control.header.cmsg_type = SCM_RIGHTS;
	control.header.cmsg_len = CMSG_LEN(list->count * sizeof(int));
	memcpy(CMSG_DATA(&control.header), list->fds, list->count * sizeof(int));
	message.msg_control = &control;
	message.msg_controllen = CMSG_SPACE(list->count * sizeof(int));
	return TEMP_FAILURE_RETRY(sendmsg(socket, &message, flags)) < 0 ? -errno : 0;
}

static void collect(const struct cmsghdr *header, struct fd_list *list)
{
	size_t count = (header->cmsg_len - CMSG_LEN(0)) / sizeof(int);

	for (size_t i = 0; i < count; i++) {
		int fd;

		memcpy(&fd, CMSG_DATA(header) + i * sizeof(fd), sizeof(fd));
		if (list->count < FD_LIST_MAX)
			list->fds[list->count++] = fd;
		else
			close(fd);
	}
}

ssize_t fdpass_receive(int socket, void *data, size_t size, struct fd_list *list, int flags)
{
	struct iovec vector = { data, size };
	union fd_control control;
	struct msghdr message = {
		.msg_iov = &vector,
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = sizeof(control),
	};
	ssize_t received = recvmsg(socket, &message, flags | MSG_CMSG_CLOEXEC);

	if (received < 0)
		return -errno;
	for (struct cmsghdr *header = CMSG_FIRSTHDR(&message); header;
	     header = CMSG_NXTHDR(&message, header))
		if (header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS)
			collect(header, list);
	return message.msg_flags & MSG_TRUNC ? -EMSGSIZE : received;
}
