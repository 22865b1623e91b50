#include "daemon/cm/ib.h"

#include <errno.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "common/util.h"
#include "daemon/core/number.h"

enum {
	TIME_UNIT_NS = 4096,
	/* Below it are the QPs of management, and what programs give when they have no QP. */
	FIRST_ORDINARY_QPN = 2,
};

/* What an action sends. The reason is for a draft that has none. */
static const struct outgoing {
	enum mad_kind kind;
	enum mad_subject subject;
	uint16_t reason;
} outgoing[IB_ACTION_COUNT] = {
	[IB_SEND_REQ] = { .kind = MAD_REQ },
	[IB_SEND_REP] = { .kind = MAD_REP },
	[IB_SEND_RTU] = { .kind = MAD_RTU },
	[IB_SEND_DREQ] = { .kind = MAD_DREQ },
	[IB_SEND_DREP] = { .kind = MAD_DREP },
	[IB_SEND_MRA_OF_REQ] = { .kind = MAD_MRA, .subject = MAD_SUBJECT_REQ },
	[IB_SEND_MRA_OF_REP] = { .kind = MAD_MRA, .subject = MAD_SUBJECT_REP },
	[IB_SEND_REJ_OF_REQ] = { MAD_REJ, MAD_SUBJECT_REQ, MAD_REJECT_CONSUMER },
	[IB_SEND_REJ_OF_REP] = { MAD_REJ, MAD_SUBJECT_REP, MAD_REJECT_CONSUMER },
	[IB_SEND_WITHDRAWAL] = { MAD_REJ, MAD_SUBJECT_OTHER, MAD_REJECT_CONSUMER },
	[IB_SEND_GIVING_UP] = { MAD_REJ, MAD_SUBJECT_OTHER, MAD_REJECT_TIMEOUT },
	[IB_SEND_SIDR_REQ] = { .kind = MAD_SIDR_REQ },
	[IB_SEND_SIDR_REP] = { .kind = MAD_SIDR_REP, .reason = MAD_LOOKUP_FOUND },
	[IB_SEND_SIDR_REFUSAL] = { .kind = MAD_SIDR_REP, .reason = MAD_LOOKUP_REJECTED },
};

static int compare_numbers(uint64_t left, uint64_t right)
{
	return (left > right) - (left < right);
}

static int compare_peers(const struct ib_connection *left, const struct ib_connection *right)
{
	return memcmp(&left->path.remote, &right->path.remote, sizeof(left->path.remote));
}

static int compare_requests(const void *one, const void *other)
{
	const struct ib_connection *left = one, *right = other;
	int order = compare_numbers(left->remote.comm_id, right->remote.comm_id);

	return order ? order : compare_peers(left, right);
}

static int compare_qps(const void *one, const void *other)
{
	const struct ib_connection *left = one, *right = other;
	int order = compare_numbers(left->remote.qpn, right->remote.qpn);

	if (!order)
		order = compare_numbers(left->remote.guid, right->remote.guid);
	if (!order)
		order = compare_numbers(left->path.remote_user, right->path.remote_user);
	return order ? order : compare_peers(left, right);
}

static void drop_qp(struct ib_connection *connection)
{
	if (connection->holds_qp)
		tdelete(connection, &connection->agent->by_qp, compare_qps);
	connection->holds_qp = false;
}

static void drop_request(struct ib_connection *connection)
{
	if (connection->holds_request)
		tdelete(connection, &connection->agent->by_request, compare_requests);
	connection->holds_request = false;
}

static void stop_timer(struct ib_connection *connection)
{
	if (connection->deadline_ns)
		TAILQ_REMOVE(&connection->agent->timers[connection->timer_length], connection,
			     among_timers);
	connection->deadline_ns = 0;
}

static void start_timer(struct ib_connection *connection, uint8_t length)
{
	struct ib_agent *agent = connection->agent;

	stop_timer(connection);
	connection->timer_length = length;
	connection->deadline_ns =
		agent->handlers->now_ns(agent) + ((uint64_t)TIME_UNIT_NS << length);
	TAILQ_INSERT_TAIL(&agent->timers[length], connection, among_timers);
}

static void destroy(struct ib_connection *connection)
{
	struct ib_agent *agent = connection->agent;

	stop_timer(connection);
	drop_qp(connection);
	drop_request(connection);
	if (connection->is_orphan) {
		TAILQ_REMOVE(&agent->orphans, connection, among_orphans);
		agent->orphan_count--;
	}
	idmap_remove(&agent->connections, connection->local.comm_id);
	free(connection);
}

/* Frees a connection that has no owner and nothing left to do. */
static void reap(struct ib_connection *connection)
{
	if (!connection->owner && connection->state == IB_CLOSED)
		destroy(connection);
}

static void send_last(struct ib_connection *connection)
{
	struct ib_agent *agent = connection->agent;

	agent->handlers->transmit(agent, &connection->path, connection->last_sent);
}

static void send_again(struct ib_connection *connection)
{
	connection->resends++;
	send_last(connection);
}

static uint64_t new_transaction(const struct ib_connection *connection, enum mad_kind kind)
{
	return (uint64_t)(kind + 1) << 32 | connection->local.comm_id;
}

/* given is the message that has arrived, or the owner's draft, or NULL. */
static void send_new(struct ib_connection *connection, const struct outgoing *what,
		     unsigned int input, const struct mad *given)
{
	struct mad mad = given && input >= MAD_KIND_COUNT ? *given : (struct mad){ 0 };

	if (connection->state == IB_IDLE) {
		connection->transaction = new_transaction(connection, what->kind);
		connection->service_id = mad.service_id;
		connection->is_look_up = what->kind == MAD_SIDR_REQ;
	}
	mad.kind = what->kind;
	mad.subject = what->subject;
	mad.transaction = connection->transaction;
	mad.service_id = connection->service_id;
	mad.local_comm_id = connection->local.comm_id;
	mad.remote_comm_id = connection->remote.comm_id;
	if (!mad.reason)
		mad.reason = what->reason;

	switch (mad.kind) {
	case MAD_REQ:
		mad.remote_response_time = mad.local_response_time = IB_RESPONSE_TIME;
		mad.max_retries = IB_RESENDS_MAX;
		mad.local_gid = connection->path.local;
		mad.remote_gid = connection->path.remote;
		/* fall through */
	case MAD_REP:
		mad.guid = connection->local.guid;
		connection->local.qpn = mad_sender_qpn(&mad);
		break;
	case MAD_MRA:
		mad.service_time = IB_SERVICE_TIME;
		break;
	case MAD_REJ:
		/* Linux finds the connection by this, as the sender may not know the peer's id. */
		if (mad.reason == MAD_REJECT_TIMEOUT) {
			mad.guid = connection->local.guid;
			mad.information_size = sizeof(mad.guid);
		}
		break;
	case MAD_DREQ:
		mad.transaction = new_transaction(connection, MAD_DREQ);
		mad.qpn = connection->remote.qpn;
		break;
	case MAD_DREP:
		mad.transaction = given ? given->transaction : 0;
		break;
	default:
		break;
	}
	mad_encode(&mad, connection->last_sent);
	send_last(connection);
}

static void remember(struct ib_connection *connection, unsigned int input)
{
	uint8_t *history = connection->history;

	if (connection->history_count && history[connection->history_count - 1] == input)
		return;
	if (connection->history_count == IB_HISTORY_SIZE)
		memmove(history, history + 1, --connection->history_count);
	history[connection->history_count++] = input;
}

static void enter(struct ib_connection *connection, enum ib_state state)
{
	if (state == connection->state)
		return;
	connection->state = state;
	if (ib_states[state].is_over)
		drop_qp(connection);
	if (state == IB_CLOSED)
		drop_request(connection);
	switch (ib_states[state].timer) {
	case IB_TIMER_NONE:
		stop_timer(connection);
		break;
	case IB_TIMER_RESEND:
		connection->resends_left = IB_RESENDS_MAX;
		start_timer(connection, IB_FIRST_RESEND_TIME);
		break;
	case IB_TIMER_TIMEWAIT:
		start_timer(connection, IB_PACKET_LIFE + 1);
		break;
	case IB_TIMER_LINGER:
		start_timer(connection, IB_SERVICE_TIME + 1);
		break;
	}
}

/* Resends go on meanwhile, since the peer does not repeat a REJ unless it is asked again. */
static void wait_longer(struct ib_connection *connection, uint8_t service_time)
{
	if (service_time >= IB_RESPONSE_TIME)
		connection->resends_left +=
			1U << (MIN(service_time, IB_SERVICE_TIME_MAX) - IB_RESPONSE_TIME);
	start_timer(connection, IB_RESPONSE_TIME);
}

/* The one interpreter of the table. It frees nothing. */
static int step(struct ib_connection *connection, unsigned int input, const struct mad *given)
{
	const struct ib_transition *transition = &ib_transitions[connection->state][input];

	if (!transition->allowed)
		return -EINVAL;
	remember(connection, input);
	switch (transition->action) {
	case IB_DO_NOTHING:
	case IB_WAIT_LONGER:
		break;
	case IB_SEND_AGAIN:
		send_again(connection);
		break;
	case IB_DISCONNECT_LATER:
		connection->disconnects_later = true;
		break;
	default:
		send_new(connection, &outgoing[transition->action], input, given);
	}
	enter(connection, transition->next);
	if (transition->action == IB_WAIT_LONGER && given)
		wait_longer(connection, given->service_time);
	if (connection->owner)
		connection->agent->handlers->report(connection, transition->report,
						    input < MAD_KIND_COUNT ? given : NULL);
	if (connection->disconnects_later &&
	    (connection->state == IB_ESTABLISHED || connection->state == IB_DREQ_RCVD))
		return step(connection, IB_DISCONNECT, NULL);
	return 0;
}

/* Answers a message for which no connection is kept. */
static void answer(struct ib_agent *agent, const struct ib_path *path, const struct mad *question,
		   struct mad mad)
{
	uint8_t bytes[MAD_SIZE];

	mad.transaction = question->transaction;
	mad.service_id = question->service_id;
	mad.local_comm_id = question->remote_comm_id;
	mad.remote_comm_id = question->local_comm_id;
	mad_encode(&mad, bytes);
	agent->handlers->transmit(agent, path, bytes);
}

static void turn_down(struct ib_agent *agent, const struct ib_path *path,
		      const struct mad *question, enum mad_reject_reason reason)
{
	struct mad mad = {
		.kind = MAD_REJ,
		.subject = question->kind == MAD_REP ? MAD_SUBJECT_REP : MAD_SUBJECT_REQ,
		.reason = reason,
	};

	if (question->kind == MAD_SIDR_REQ) {
		mad.kind = MAD_SIDR_REP;
		mad.reason = reason == MAD_REJECT_INVALID_SERVICE_ID ? MAD_LOOKUP_UNSUPPORTED
								     : MAD_LOOKUP_REJECTED;
	}
	answer(agent, path, question, mad);
}

/*
 * Notes who sent a REQ or REP. -EEXIST if its QP is in another connection, which the peer must have
 * forgotten: that one is then ended.
 */
static int learn_peer(struct ib_connection *connection, const struct mad *mad)
{
	struct ib_connection **holder;

	connection->remote = (struct ib_end){ mad->guid, mad->local_comm_id, mad_sender_qpn(mad) };
	if (connection->remote.qpn < FIRST_ORDINARY_QPN)
		return 0;
	holder = tsearch(connection, &connection->agent->by_qp, compare_qps);
	if (!holder)
		return -ENOMEM;
	if (*holder != connection) {
		(void)step(*holder, IB_STALE, NULL);
		return -EEXIST;
	}
	connection->holds_qp = true;
	return 0;
}

static int admit(struct ib_connection *connection, const struct mad *mad)
{
	struct ib_agent *agent = connection->agent;
	int error = learn_peer(connection, mad);

	if (error)
		return error == -EEXIST ? MAD_REJECT_STALE : -EAGAIN;
	if (!tsearch(connection, &agent->by_request, compare_requests))
		return -EAGAIN;
	connection->holds_request = true;
	connection->is_passive = true;
	connection->is_look_up = mad->kind == MAD_SIDR_REQ;
	connection->transaction = mad->transaction;
	connection->service_id = mad->service_id;
	return agent->handlers->request(connection, mad);
}

static void receive_request(struct ib_agent *agent, const struct ib_path *path,
			    const struct mad *mad)
{
	struct ib_connection *connection;
	int verdict;

	if (ib_connection_create(agent, path, 0, NULL, &connection))
		return;
	verdict = admit(connection, mad);
	if (!verdict) {
		(void)step(connection, mad->kind, mad);
		return;
	}
	destroy(connection);
	if (verdict > 0)
		turn_down(agent, path, mad, verdict);
}

static void receive_response(struct ib_connection *connection, const struct mad *mad)
{
	int error = learn_peer(connection, mad);

	if (error == -EEXIST) {
		turn_down(connection->agent, &connection->path, mad, MAD_REJECT_STALE);
		(void)step(connection, MAD_REJ,
			   &(struct mad){ .kind = MAD_REJ, .reason = MAD_REJECT_STALE });
	} else if (error) {
		/* The peer will send it again. */
		connection->remote = (struct ib_end){ 0 };
	} else {
		(void)step(connection, MAD_REP, mad);
	}
}

static bool awaits_response(const struct ib_connection *connection)
{
	return connection->state == IB_REQ_SENT || connection->state == IB_MRA_REQ_RCVD;
}

static bool is_from_peer(const struct ib_connection *connection, const struct ib_path *path,
			 const struct mad *mad)
{
	if (!IN6_ARE_ADDR_EQUAL(&connection->path.remote, &path->remote))
		return false;
	if (mad->kind == MAD_SIDR_REP || awaits_response(connection))
		return true;
	if (mad->kind == MAD_REP && connection->is_passive)
		return false;
	if (mad->kind == MAD_DREQ && mad->qpn != connection->local.qpn)
		return false;
	return mad->local_comm_id == connection->remote.comm_id;
}

static struct ib_connection *find(struct ib_agent *agent, const struct ib_path *path,
				  const struct mad *mad)
{
	struct ib_connection *connection = idmap_get(&agent->connections, mad->remote_comm_id);
	const struct ib_connection key = { .path = *path, .remote.comm_id = mad->local_comm_id };
	struct ib_connection **found;

	if (connection)
		return is_from_peer(connection, path, mad) ? connection : NULL;
	/* Only a request, and the REJ that takes one back, may lack this side's id. */
	if (mad->remote_comm_id ||
	    (mad->kind != MAD_REQ && mad->kind != MAD_SIDR_REQ && mad->kind != MAD_REJ))
		return NULL;
	found = tfind(&key, &agent->by_request, compare_requests);
	return found ? *found : NULL;
}

void ib_agent_receive(struct ib_agent *agent, const struct ib_path *path, const void *bytes,
		      size_t size)
{
	struct ib_connection *connection;
	struct mad mad;

	if (mad_decode(bytes, size, &mad))
		return;
	connection = find(agent, path, &mad);
	if (connection && mad.kind == MAD_REP && awaits_response(connection)) {
		connection->path.remote_user = path->remote_user;
		receive_response(connection, &mad);
	} else if (connection && step(connection, mad.kind, &mad) == 0) {
		reap(connection);
	} else if (mad.kind == MAD_DREQ) {
		/* Whatever connection the peer means is over here. */
		answer(agent, path, &mad, (struct mad){ .kind = MAD_DREP });
	} else if (mad.kind == MAD_REP && (!connection || connection->state == IB_CLOSED)) {
		turn_down(agent, path, &mad, MAD_REJECT_INVALID_COMM_ID);
	} else if (!connection && (mad.kind == MAD_REQ || mad.kind == MAD_SIDR_REQ)) {
		receive_request(agent, path, &mad);
	}
}

static struct ib_connection *first_to_expire(const struct ib_agent *agent)
{
	struct ib_connection *first = NULL;

	for (int length = 0; length < IB_TIME_COUNT; length++) {
		struct ib_connection *head = TAILQ_FIRST(&agent->timers[length]);

		if (head && (!first || head->deadline_ns < first->deadline_ns))
			first = head;
	}
	return first;
}

uint64_t ib_agent_deadline(const struct ib_agent *agent)
{
	const struct ib_connection *first = first_to_expire(agent);

	return first ? first->deadline_ns : UINT64_MAX;
}

void ib_agent_expire(struct ib_agent *agent)
{
	uint64_t now = agent->handlers->now_ns(agent);
	struct ib_connection *connection;

	while ((connection = first_to_expire(agent)) && connection->deadline_ns <= now) {
		stop_timer(connection);
		if (ib_states[connection->state].timer == IB_TIMER_RESEND &&
		    connection->resends_left) {
			connection->resends_left--;
			send_again(connection);
			start_timer(connection,
				    MIN(connection->timer_length + 1, IB_RESPONSE_TIME));
		} else {
			(void)step(connection, IB_TIMEOUT, NULL);
			reap(connection);
		}
	}
}

void ib_agent_init(struct ib_agent *agent, const struct ib_handlers *handlers)
{
	*agent = (struct ib_agent){ .handlers = handlers };
	for (int length = 0; length < IB_TIME_COUNT; length++)
		TAILQ_INIT(&agent->timers[length]);
	TAILQ_INIT(&agent->orphans);
}

static void keep(void *connection)
{
	(void)connection;
}

void ib_agent_done(struct ib_agent *agent)
{
	struct ib_connection *connection;

	tdestroy(agent->by_request, keep);
	tdestroy(agent->by_qp, keep);
	idmap_for_each(connection, &agent->connections)
		free(connection);
	idmap_done(&agent->connections);
}

int ib_connection_create(struct ib_agent *agent, const struct ib_path *path, uint64_t guid,
			 void *owner, struct ib_connection **ret_connection)
{
	struct ib_connection *connection = malloc(sizeof(*connection));
	int error;

	if (!connection)
		return -ENOMEM;
	*connection = (struct ib_connection){
		.agent = agent, .owner = owner, .path = *path, .local.guid = guid
	};
	/* Random, since the id is all that shows a message to be the peer's. */
	error = number_pick_random(&agent->connections, (struct number_range){ 1, UINT32_MAX - 1 },
				   &connection->local.comm_id);
	if (!error)
		error = idmap_add(&agent->connections, connection->local.comm_id, connection);
	if (error) {
		free(connection);
		return error;
	}
	*ret_connection = connection;
	return 0;
}

int ib_connection_act(struct ib_connection *connection, enum ib_input input,
		      const struct mad *draft)
{
	return step(connection, input, draft);
}

void ib_connection_release(struct ib_connection *connection)
{
	struct ib_agent *agent;

	if (!connection)
		return;
	agent = connection->agent;
	connection->owner = NULL;
	(void)step(connection, IB_RELEASE, NULL);
	connection->is_orphan = true;
	TAILQ_INSERT_TAIL(&agent->orphans, connection, among_orphans);
	agent->orphan_count++;
	reap(connection);
	if (agent->orphan_count > IB_ORPHANS_MAX)
		destroy(TAILQ_FIRST(&agent->orphans));
}
