# substrait-go sets up its collection when it loads the first file, so there must be one.
urn: extension:yarder:none
