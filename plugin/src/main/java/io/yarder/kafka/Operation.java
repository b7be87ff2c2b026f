package io.yarder.kafka;

/** The kinds of call that Kafka makes. */
enum Operation {
    COPY("copy", null),
    DELETE("delete", null),
    FETCH("fetch", Failure.Kind.MISSING),
    INDEX("index fetch", Failure.Kind.MISSING),
    /**
     * Kafka takes "not found" for this index to mean that no transaction was aborted, and remembers that.
     * So it is told so only if the manifest says that there is no such index, and never for a missing object.
     */
    TRANSACTION_INDEX("transaction index fetch", Failure.Kind.NO_INDEX);

    /** This is the operation's name in the log. */
    final String label;
    /** This kind of failure reaches Kafka as "not found". It is null for a copy or a delete. */
    final Failure.Kind notFound;

    Operation(String label, Failure.Kind notFound) {
        this.label = label;
        this.notFound = notFound;
    }

    boolean isRead() {
        return notFound != null;
    }
}
