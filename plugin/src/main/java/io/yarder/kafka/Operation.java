package io.yarder.kafka;

/** The kinds of call. */
enum Operation {
    COPY("copy", null),
    DELETE("delete", null),
    FETCH("fetch", Failure.Kind.MISSING),
    INDEX("index fetch", Failure.Kind.MISSING),
    /** Kafka takes "not found" for this index as "no aborts" and remembers it, so a missing object must not look like that. */
    TRANSACTION_INDEX("transaction index fetch", Failure.Kind.NO_INDEX);

    final String label;
    /** The failure that Kafka is told of as "not found", if any. */
    final Failure.Kind notFound;

    Operation(String label, Failure.Kind notFound) {
        this.label = label;
        this.notFound = notFound;
    }

    boolean isRead() {
        return notFound != null;
    }
}
