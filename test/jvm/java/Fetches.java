package io.yarder.test;

import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.io.RandomAccessFile;
import java.util.Arrays;
import java.util.List;
import org.apache.kafka.server.log.remote.storage.RemoteLogSegmentMetadata;
import org.apache.kafka.server.log.remote.storage.RemoteStorageException;
import org.apache.kafka.server.log.remote.storage.RemoteStorageManager;
import org.apache.kafka.server.log.remote.storage.RemoteStorageManager.IndexType;

/** Reads a segment the way one consumer's fetches make Kafka read it. */
final class Fetches {
    private static final int FETCH_SIZE = 1 << 20;
    /** A fetch begins at the index entry before the batch that the last one cut. */
    private static final int OVERLAP = 12 << 10;

    private final RemoteStorageManager plugin;
    private final byte[] buffer = new byte[FETCH_SIZE];

    Fetches(RemoteStorageManager plugin) {
        this.plugin = plugin;
    }

    /**
     * Reads three indexes, and then makes up to so many fetches from start on.
     *
     * @param original the file that the bytes must equal, or null
     */
    void read(RemoteLogSegmentMetadata segment, int start, long fetches, String original) throws IOException, RemoteStorageException {
        for (IndexType type : List.of(IndexType.OFFSET, IndexType.TIMESTAMP, IndexType.TRANSACTION)) {
            try (InputStream index = plugin.fetchIndex(segment, type)) {
                index.transferTo(OutputStream.nullOutputStream());
            }
        }

        int position = start;
        for (long done = 0; done < fetches; done++) {
            int n;
            try (InputStream log = plugin.fetchLogSegment(segment, position)) {
                n = log.readNBytes(buffer, 0, FETCH_SIZE);
            }

            boolean rightLength = n == Math.min(FETCH_SIZE, segment.segmentSizeInBytes() - position);
            if (!rightLength || (original != null && !matches(original, position, n))) {
                throw new IOException("the " + n + " bytes at " + position + " are not the segment's");
            }
            if (position + n == segment.segmentSizeInBytes()) {
                return;
            }
            position += n - OVERLAP;
        }
    }

    private boolean matches(String original, int position, int length) throws IOException {
        try (RandomAccessFile file = new RandomAccessFile(original, "r")) {
            byte[] wanted = new byte[length];
            file.seek(position);
            file.readFully(wanted);
            return Arrays.equals(wanted, 0, length, buffer, 0, length);
        }
    }
}
