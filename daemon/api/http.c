/*
 * evhttp speaks the protocol. Before libevent 2.2 it bounds neither the number of connections nor
 * the life of one that trickles, so this file keeps its own list of them.
 */
#include "daemon/api/http.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/http.h>
#include <event2/listener.h>
#include <stdlib.h>
#include <string.h>

#include "common/util.h"
#include "daemon/config.h"
#include "daemon/log.h"
#include "daemon/metrics.h"

enum {
	/* One more pushes the oldest out, so that idle ones cannot keep a scraper waiting. */
	CLIENTS_MAX = 32,
	HEADERS_SIZE_MAX = 8192,
	BACKLOG = 128,
	/* HTTP knows no users, and the operator has asked for everybody's metrics. */
	VIEWER_UID = 0,
};

static const struct timeval client_lifetime = { .tv_sec = 10 };
static const struct timeval accept_pause = { .tv_usec = 100000 };

struct client {
	struct evhttp_connection *connection;
	struct event *deadline;
	TAILQ_ENTRY(client) by_age;
};

struct endpoint {
	struct daemon *daemon;
	char address[sizeof(((struct config *)NULL)->metrics_listen)];
	/* Both NULL while the endpoint is off. */
	struct evhttp *http;
	struct evconnlistener *listener;
	/* Ends a pause in accepting. */
	struct event *resume;
	/* A reference to the stream just accepted, around which evhttp is making a connection. */
	struct bufferevent *newcomer;
	TAILQ_HEAD(, client) clients;
	size_t client_count;
};

/* The listener's error callback is given evhttp's argument, not ours. */
static struct endpoint endpoint;

static void on_client_closed(struct evhttp_connection *connection, void *argument)
{
	struct client *client = argument;

	evhttp_connection_set_closecb(connection, NULL, NULL);
	TAILQ_REMOVE(&endpoint.clients, client, by_age);
	endpoint.client_count--;
	event_free(client->deadline);
	free(client);
}

static void drop_client(struct client *client)
{
	struct evhttp_connection *connection = client->connection;

	on_client_closed(connection, client);
	evhttp_connection_free(connection);
}

static void on_deadline(evutil_socket_t unused, short what, void *client)
{
	(void)unused;
	(void)what;
	drop_client(client);
}

static void add_client(struct evhttp_connection *connection)
{
	struct client *client = malloc(sizeof(*client));
	struct event *deadline = evtimer_new(endpoint.daemon->loop, on_deadline, client);

	if (!client || !deadline || evtimer_add(deadline, &client_lifetime) < 0) {
		if (deadline)
			event_free(deadline);
		free(client);
		evhttp_connection_free(connection);
		return;
	}
	if (endpoint.client_count == CLIENTS_MAX)
		drop_client(TAILQ_FIRST(&endpoint.clients));
	*client = (struct client){ .connection = connection, .deadline = deadline };
	TAILQ_INSERT_TAIL(&endpoint.clients, client, by_age);
	endpoint.client_count++;
	evhttp_connection_set_closecb(connection, on_client_closed, client);
}

/* The connection is the argument of its stream's callbacks, which are cleared if it has gone. */
static void adopt_newcomer(void)
{
	void *connection = NULL;

	if (!endpoint.newcomer)
		return;
	bufferevent_getcb(endpoint.newcomer, NULL, NULL, NULL, &connection);
	bufferevent_decref(endpoint.newcomer);
	endpoint.newcomer = NULL;
	if (connection)
		add_client(connection);
}

static void on_resume(evutil_socket_t unused, short what, void *argument)
{
	(void)unused;
	(void)what;
	(void)argument;
	adopt_newcomer();
	if (endpoint.listener)
		evconnlistener_enable(endpoint.listener);
}

/* Pausing here also leaves the loop to others after each connection, however many are waiting. */
static struct bufferevent *on_accept(struct event_base *loop, void *argument)
{
	struct bufferevent *stream = bufferevent_socket_new(loop, -1, BEV_OPT_CLOSE_ON_FREE);

	(void)argument;
	if (!stream)
		return NULL;
	adopt_newcomer();
	/* evhttp goes on reading while it writes. */
	bufferevent_setwatermark(stream, EV_READ, 0, (size_t)2 * HEADERS_SIZE_MAX);
	bufferevent_incref(stream);
	endpoint.newcomer = stream;
	evconnlistener_disable(endpoint.listener);
	event_active(endpoint.resume, EV_TIMEOUT, 0);
	return stream;
}

/* Out of descriptors, the socket stays readable and the loop would spin. */
static void on_accept_error(struct evconnlistener *listener, void *argument)
{
	(void)argument;
	if (evtimer_add(endpoint.resume, &accept_pause) == 0)
		evconnlistener_disable(listener);
}

static void on_metrics_request(struct evhttp_request *request, void *argument)
{
	struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
	struct evbuffer *body = evhttp_request_get_output_buffer(request);
	char *text = NULL;
	int error = 0;

	(void)argument;
	if (evhttp_request_get_command(request) != EVHTTP_REQ_HEAD) {
		error = metrics_render(&endpoint.daemon->core, VIEWER_UID, &text, NULL);
		if (!error)
			error = evbuffer_add(body, text, strlen(text));
		free(text);
	}
	if (error) {
		evhttp_send_error(request, HTTP_SERVUNAVAIL, NULL);
		return;
	}
	evhttp_add_header(headers, "Content-Type", "text/plain; version=0.0.4; charset=utf-8");
	/* So that a connection's lifetime is the time allowed for one scrape. */
	evhttp_add_header(headers, "Connection", "close");
	evhttp_send_reply(request, HTTP_OK, "OK", NULL);
}

static void on_other_request(struct evhttp_request *request, void *argument)
{
	(void)argument;
	evhttp_send_error(request, HTTP_NOTFOUND, "Not Found: try /metrics");
}

static void stop_listening(void)
{
	adopt_newcomer();
	for (struct client *client = TAILQ_FIRST(&endpoint.clients), *next; client; client = next) {
		next = TAILQ_NEXT(client, by_age);
		drop_client(client);
	}
	if (endpoint.http)
		evhttp_free(endpoint.http);
	endpoint.http = NULL;
	endpoint.listener = NULL;
	endpoint.address[0] = '\0';
}

static struct evhttp *make_server(void)
{
	struct evhttp *http = evhttp_new(endpoint.daemon->loop);

	if (!http)
		return NULL;
	if (evhttp_set_cb(http, "/metrics", on_metrics_request, NULL) < 0) {
		evhttp_free(http);
		return NULL;
	}
	evhttp_set_gencb(http, on_other_request, NULL);
	evhttp_set_bevcb(http, on_accept, NULL);
	evhttp_set_allowed_methods(http, EVHTTP_REQ_GET | EVHTTP_REQ_HEAD);
	evhttp_set_max_headers_size(http, HEADERS_SIZE_MAX);
	evhttp_set_max_body_size(http, 0);
	evhttp_set_timeout_tv(http, &client_lifetime);
	return http;
}

static int start_listening(const char *address, struct refusal *refusal)
{
	const unsigned int flags =
		LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC | LEV_OPT_REUSEABLE;
	struct evconnlistener *listener;
	struct sockaddr_storage place;
	int size = sizeof(place);

	if (!address[0])
		return 0;
	if (evutil_parse_sockaddr_port(address, (struct sockaddr *)&place, &size) < 0)
		return refuse(refusal, -EINVAL, "cannot serve metrics at %s: it is no address",
			      address);
	listener = evconnlistener_new_bind(endpoint.daemon->loop, NULL, NULL, flags, BACKLOG,
					   (struct sockaddr *)&place, size);
	if (!listener)
		return refuse(refusal, -errno, "cannot serve metrics at %s: %m", address);
	endpoint.http = make_server();
	if (!endpoint.http || !evhttp_bind_listener(endpoint.http, listener)) {
		evconnlistener_free(listener);
		stop_listening();
		return refuse(refusal, -ENOMEM, "there is no memory to serve metrics");
	}
	evconnlistener_set_error_cb(listener, on_accept_error);
	endpoint.listener = listener;
	(void)snprintf(endpoint.address, sizeof(endpoint.address), "%s", address);
	log_message(LOG_INFO, "serving metrics at http://%s/metrics", address);
	return 0;
}

/* The old address goes first, since the new one may overlap it. */
static int reload(struct daemon *daemon, void *state, struct refusal *refusal)
{
	(void)state;
	if (strcmp(endpoint.address, daemon->config->metrics_listen) == 0)
		return 0;
	stop_listening();
	return start_listening(daemon->config->metrics_listen, refusal);
}

static void stop(void *state)
{
	(void)state;
	stop_listening();
	event_free(endpoint.resume);
}

static int start(struct daemon *daemon, void **ret_state, struct refusal *refusal)
{
	int error;

	(void)ret_state;
	endpoint = (struct endpoint){ .daemon = daemon,
				      .resume = evtimer_new(daemon->loop, on_resume, NULL) };
	TAILQ_INIT(&endpoint.clients);
	if (!endpoint.resume)
		return refuse(refusal, -ENOMEM, "there is no memory to serve metrics");
	error = start_listening(daemon->config->metrics_listen, refusal);
	if (error)
		stop(NULL);
	return error;
}

const struct service http_service = { .start = start, .reload = reload, .stop = stop };
