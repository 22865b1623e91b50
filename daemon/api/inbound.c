#include "daemon/api/inbound.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <string.h>
#include <sys/socket.h>

#include "common/fdpass.h"
#include "common/util.h"

enum {
	/* The most that Linux lets one datagram carry. */
	DESCRIPTORS_MAX = 253
};

/* The writing end of a pipe of descriptor numbers. */
static int closer_fd = -1;

/*
 * One lingering socket would hold up all the descriptors behind it. A datagram socket never
 * lingers, and setting the option would wait for its lock, which its owner can hold for ever.
 */
static void close_foreign(int fd)
{
	if (fd_socket_option(fd, SO_TYPE) != SOCK_DGRAM)
		(void)setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){ 0 },
				 sizeof(struct linger));
	close(fd);
}

static void *close_descriptors(void *argument)
{
	int queue = (int)(intptr_t)argument;
	int fd;

	while (TEMP_FAILURE_RETRY(read(queue, &fd, sizeof(fd))) == sizeof(fd))
		close_foreign(fd);
	close(queue);
	return NULL;
}

int inbound_start(struct refusal *refusal)
{
	pthread_t thread;
	int ends[2];
	int error;

	if (pipe2(ends, O_CLOEXEC) < 0)
		return refuse(refusal, -errno, "cannot make a pipe: %m");
	(void)fcntl(ends[1], F_SETFL, O_NONBLOCK);
	error = pthread_create(&thread, NULL, close_descriptors, (void *)(intptr_t)ends[0]);
	if (error) {
		close(ends[0]);
		close(ends[1]);
		return refuse(refusal, -error, "cannot start a thread: %s", strerror(error));
	}
	pthread_detach(thread);
	closer_fd = ends[1];
	return 0;
}

void inbound_stop(void)
{
	close_fd(&closer_fd);
}

static void discard(int fd)
{
	/*
	 * A UDP socket goes at once, so that its port is free by the time its owner has an answer.
	 * With the thread too far behind to take another, risk closing any other here too.
	 */
	if (fd_is_udp_socket(fd) || write(closer_fd, &fd, sizeof(fd)) < 0)
		close_foreign(fd);
}

static void take_descriptors(const struct cmsghdr *header, struct inbound *inbound)
{
	size_t count = (header->cmsg_len - CMSG_LEN(0)) / sizeof(int);

	for (size_t i = 0; i < count; i++) {
		int fd;

		memcpy(&fd, CMSG_DATA(header) + i * sizeof(fd), sizeof(fd));
		if (inbound->descriptors++)
			discard(fd);
		else
			inbound->first = fd;
	}
}

void inbound_done(struct inbound *inbound)
{
	if (inbound->descriptors)
		discard(inbound->first);
	inbound->descriptors = 0;
}

/* A time stamp on every datagram is what tells an empty one from the end of the stream. */
int inbound_prepare(int socket)
{
	const int on = 1;

	return setsockopt(socket, SOL_SOCKET, SO_TIMESTAMP, &on, sizeof(on)) < 0 ? -errno : 0;
}

int inbound_receive(int socket, void *data, size_t size, struct inbound *ret_inbound)
{
	union {
		struct cmsghdr header;
		char space[CMSG_SPACE(sizeof(struct timeval)) +
			   CMSG_SPACE(DESCRIPTORS_MAX * sizeof(int))];
	} control;
	struct iovec vector = { data, size };
	struct msghdr message = {
		.msg_iov = &vector,
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = sizeof(control),
	};
	ssize_t received = recvmsg(socket, &message, MSG_DONTWAIT | MSG_TRUNC | MSG_CMSG_CLOEXEC);
	struct inbound inbound = { .size = received,
				   .descriptors_lost = message.msg_flags & MSG_CTRUNC };

	if (received < 0)
		return -errno;
	if (received == 0 && message.msg_controllen == 0)
		return -ECONNRESET;
	for (struct cmsghdr *header = CMSG_FIRSTHDR(&message); header;
	     header = CMSG_NXTHDR(&message, header))
		if (header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS)
			take_descriptors(header, &inbound);
	*ret_inbound = inbound;
	return 0;
}

void inbound_close(int socket)
{
	struct inbound inbound = { 0 };
	socklen_t size = sizeof(int);
	int pending_error;

	/*
	 * Unread datagrams would have their descriptors closed with the socket, and would turn the
	 * client's next read into ECONNRESET. After the shutdown no more arrive.
	 */
	(void)shutdown(socket, SHUT_RDWR);
	(void)getsockopt(socket, SOL_SOCKET, SO_ERROR, &pending_error, &size);
	while (inbound_receive(socket, NULL, 0, &inbound) == 0)
		inbound_done(&inbound);
	close(socket);
}
