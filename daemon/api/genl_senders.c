#include "daemon/api/genl_senders.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "common/util.h"
#include "daemon/api/dispatch.h"

enum {
	SENDERS_MAX = 64,
	WAITING_MAX = 64,
	/* A page, which is the least that any netlink reader provides. */
	DATAGRAM_SIZE = 4096,
	RETRY_USEC_MIN = 1000,
	RETRY_USEC_MAX = 128000,
};

struct waiting {
	STAILQ_ENTRY(waiting) entry;
	struct genl_request request;
};

struct sender {
	struct genl_senders *senders;
	LIST_ENTRY(sender) entry;
	uint32_t port;
	pid_t pid;
	/* Of the latest request to be taken up. */
	struct connection *connection;
	STAILQ_HEAD(, waiting) waiting;
	unsigned int waiting_count;
	/* Messages that are owed, and how many of their bytes have gone. */
	char *owed;
	size_t owed_size;
	size_t sent;
	struct event *turn;
	int retry_usec;
};

struct genl_senders {
	struct server *server;
	int socket;
	LIST_HEAD(, sender) list;
	unsigned int count;
	struct reply reply;
};

static void sender_destroy(struct sender *sender)
{
	while (!STAILQ_EMPTY(&sender->waiting)) {
		struct waiting *first = STAILQ_FIRST(&sender->waiting);

		STAILQ_REMOVE_HEAD(&sender->waiting, entry);
		free(first);
	}
	LIST_REMOVE(sender, entry);
	sender->senders->count--;
	connection_destroy(sender->connection);
	event_free(sender->turn);
	free(sender->owed);
	free(sender);
}

static int transmit(const struct genl_senders *senders, uint32_t port, const void *data,
		    size_t size)
{
	const struct sockaddr_nl address = { .nl_family = AF_NETLINK, .nl_pid = port };

	if (sendto(senders->socket, data, size, MSG_DONTWAIT, (const struct sockaddr *)&address,
		   sizeof(address)) < 0)
		return -errno;
	return 0;
}

/*
 * How much goes in the next datagram. Only the parts of a dump share one: libnl waits for an
 * acknowledgement with a read of its own, which would hang if that had come with the reply.
 */
static size_t datagram_size(const char *messages, size_t size)
{
	size_t taken = 0;

	while (taken < size) {
		const struct nlmsghdr *header = (const void *)(messages + taken);
		size_t length = NLMSG_ALIGN(header->nlmsg_len);

		if (taken && taken + length > DATAGRAM_SIZE)
			break;
		taken += length;
		if (!(header->nlmsg_flags & NLM_F_MULTI))
			break;
	}
	return taken;
}

static int send_owed(struct sender *sender)
{
	while (sender->owed && sender->sent < sender->owed_size) {
		const char *next = sender->owed + sender->sent;
		size_t size = datagram_size(next, sender->owed_size - sender->sent);
		int error = transmit(sender->senders, sender->port, next, size);

		if (error)
			return error;
		sender->sent += size;
		sender->retry_usec = 0;
	}
	free(sender->owed);
	sender->owed = NULL;
	sender->owed_size = sender->sent = 0;
	return 0;
}

static void refuse_now(struct genl_senders *senders, const struct genl_request *request, int error,
		       const struct refusal *refusal)
{
	struct reply *reply = &senders->reply;
	struct nlmsghdr header = { 0 };

	if (request->inbound.size >= sizeof(header))
		memcpy(&header, request->data, sizeof(header));
	server_log_refusal(senders->server, &request->credentials, refusal);
	reply_put_end(reply, &header, NLMSG_ERROR, error, refusal->text);
	(void)transmit(senders, request->port, reply->data, reply->size);
	reply_reset(reply);
}

/* Each request is judged by its own credentials: a socket can change hands. */
static void answer_next(struct sender *sender, struct reply *reply)
{
	struct waiting *first = STAILQ_FIRST(&sender->waiting);
	const struct genl_request *request = &first->request;

	STAILQ_REMOVE_HEAD(&sender->waiting, entry);
	sender->waiting_count--;
	sender->connection->peer = request->credentials;
	dispatch(sender->connection, SOCKET_GENERIC, request->data, &request->inbound, reply);
	free(first);
}

/* Makes the next messages that the sender is owed, if there are any. */
static int produce(struct sender *sender)
{
	struct reply *reply = &sender->senders->reply;
	size_t size;

	if (connection_is_dumping(sender->connection))
		connection_continue_dump(sender->connection, reply);
	else if (!STAILQ_EMPTY(&sender->waiting))
		answer_next(sender, reply);
	size = reply->size;
	sender->owed = size ? malloc(size) : NULL;
	if (sender->owed) {
		memcpy(sender->owed, reply->data, size);
		sender->owed_size = size;
	}
	reply_reset(reply);
	return size && !sender->owed ? -ENOMEM : 0;
}

static bool is_owed_more(const struct sender *sender)
{
	return sender->owed || connection_is_dumping(sender->connection) ||
	       !STAILQ_EMPTY(&sender->waiting);
}

/* One batch a call, so that every client gets its share of the loop. May destroy the sender. */
static void on_turn(evutil_socket_t unused, short what, void *argument)
{
	struct sender *sender = argument;
	int error = sender->owed ? 0 : produce(sender);

	(void)unused;
	(void)what;
	if (!error) {
		error = send_owed(sender);
		if (error == -EAGAIN || error == -ENOBUFS || error == -ENOMEM) {
			sender->retry_usec =
				MIN(MAX(2 * sender->retry_usec, RETRY_USEC_MIN), RETRY_USEC_MAX);
			error = 0;
		}
	}
	if (error || !is_owed_more(sender) ||
	    evtimer_add(sender->turn, &(struct timeval){ .tv_usec = sender->retry_usec }) < 0)
		sender_destroy(sender);
}

static struct sender *sender_create(struct genl_senders *senders,
				    const struct genl_request *request)
{
	struct sender *sender = calloc(1, sizeof(*sender));

	if (!sender)
		return NULL;
	sender->connection = calloc(1, sizeof(*sender->connection));
	if (sender->connection)
		sender->turn = evtimer_new(senders->server->loop, on_turn, sender);
	if (!sender->turn) {
		free(sender->connection);
		free(sender);
		return NULL;
	}
	sender->connection->server = senders->server;
	sender->senders = senders;
	sender->port = request->port;
	sender->pid = request->credentials.pid;
	STAILQ_INIT(&sender->waiting);
	LIST_INSERT_HEAD(&senders->list, sender, entry);
	senders->count++;
	return sender;
}

static struct sender *find_sender(struct genl_senders *senders, const struct genl_request *request)
{
	struct sender *sender;

	LIST_FOREACH(sender, &senders->list, entry)
		if (sender->port == request->port)
			break;
	if (!sender || sender->pid == request->credentials.pid)
		return sender;
	/* The port id has a new holder, who is not owed what the old one asked for. */
	sender_destroy(sender);
	return NULL;
}

static int enqueue(struct genl_senders *senders, const struct genl_request *request,
		   struct sender **ret_sender, struct refusal *refusal)
{
	struct sender *sender = find_sender(senders, request);
	struct waiting *waiting;

	if (!sender && senders->count == SENDERS_MAX)
		return refuse(refusal, -EBUSY, "%d netlink sockets have answers left to read",
			      SENDERS_MAX);
	if (sender && sender->waiting_count == WAITING_MAX)
		return refuse(refusal, -ENOBUFS, "%d requests are waiting behind an unread answer",
			      WAITING_MAX);
	waiting = malloc(sizeof(*waiting));
	if (waiting && !sender)
		sender = sender_create(senders, request);
	if (!waiting || !sender) {
		free(waiting);
		return refuse(refusal, -ENOMEM, "there is no memory for the request");
	}
	waiting->request = *request;
	STAILQ_INSERT_TAIL(&sender->waiting, waiting, entry);
	sender->waiting_count++;
	*ret_sender = sender;
	return 0;
}

void genl_senders_take(struct genl_senders *senders, const struct genl_request *request)
{
	struct sender *sender = NULL;
	struct refusal refusal;
	/* Credentials do not carry supplementary groups. */
	int error = policy_admit(&senders->server->core->policy, request->credentials.uid,
				 &request->credentials.gid, 1, &refusal);

	if (!error)
		error = enqueue(senders, request, &sender, &refusal);
	if (!sender)
		refuse_now(senders, request, error, &refusal);
	else
		on_turn(-1, 0, sender);
}

int genl_senders_create(struct server *server, int socket, struct genl_senders **ret_senders)
{
	struct genl_senders *senders = calloc(1, sizeof(*senders));

	if (!senders || reply_init(&senders->reply)) {
		free(senders);
		return -ENOMEM;
	}
	senders->server = server;
	senders->socket = socket;
	/* An answer goes to a port id, which anyone can bind once the asker has closed it. */
	senders->reply.omitted = SCHEMA_SECRET;
	*ret_senders = senders;
	return 0;
}

void genl_senders_destroy(struct genl_senders *senders)
{
	struct sender *next;

	if (!senders)
		return;
	for (struct sender *sender = LIST_FIRST(&senders->list); sender; sender = next) {
		next = LIST_NEXT(sender, entry);
		sender_destroy(sender);
	}
	reply_done(&senders->reply);
	free(senders);
}
