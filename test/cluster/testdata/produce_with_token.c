// Produces one record with librdkafka, signed in by OAUTHBEARER. kcat cannot be given a token.
//
//     produce_with_token BROKERS TOPIC TOKEN
//
// The status is 0 if the record was acknowledged, and 1 if the broker refused the token or the record.
#include <librdkafka/rdkafka.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static const char *token;
static int status = -1;
static char reason[512];

static void fail(const char *why) {
    fprintf(stderr, "%s\n", why);
    exit(2);
}

static void set(rd_kafka_conf_t *conf, const char *name, const char *value) {
    if (rd_kafka_conf_set(conf, name, value, reason, sizeof reason) != RD_KAFKA_CONF_OK) {
        fail(reason);
    }
}

// librdkafka is told that every token is good for an hour, so that it is the broker that judges them.
static void on_token_wanted(rd_kafka_t *client, const char *config, void *opaque) {
    int64_t expires_ms = ((int64_t)time(NULL) + 3600) * 1000;
    if (rd_kafka_oauthbearer_set_token(client, token, expires_ms, "unused", NULL, 0, reason, sizeof reason)) {
        fail(reason);
    }
}

static void on_error(rd_kafka_t *client, int code, const char *why, void *opaque) {
    fprintf(stderr, "%s\n", why);
    if (code == RD_KAFKA_RESP_ERR__AUTHENTICATION) {
        status = 1;
    }
}

static void on_delivery(rd_kafka_t *client, const rd_kafka_message_t *message, void *opaque) {
    fprintf(stderr, "%s\n", rd_kafka_err2str(message->err));
    status = message->err ? 1 : 0;
}

int main(int argc, char **argv) {
    if (argc != 4) {
        fail("usage: produce_with_token BROKERS TOPIC TOKEN");
    }
    token = argv[3];

    rd_kafka_conf_t *conf = rd_kafka_conf_new();
    set(conf, "bootstrap.servers", argv[1]);
    set(conf, "security.protocol", "SASL_PLAINTEXT");
    set(conf, "sasl.mechanism", "OAUTHBEARER");
    rd_kafka_conf_set_oauthbearer_token_refresh_cb(conf, on_token_wanted);
    rd_kafka_conf_set_error_cb(conf, on_error);
    rd_kafka_conf_set_dr_msg_cb(conf, on_delivery);
    rd_kafka_t *client = rd_kafka_new(RD_KAFKA_PRODUCER, conf, reason, sizeof reason);
    if (client == NULL) {
        fail(reason);
    }

    if (rd_kafka_producev(client, RD_KAFKA_V_TOPIC(argv[2]), RD_KAFKA_V_VALUE("librdkafka", 10), RD_KAFKA_V_END)) {
        fail("cannot queue the record");
    }
    while (status < 0) {
        rd_kafka_poll(client, 100);
    }
    rd_kafka_destroy(client);
    return status;
}
