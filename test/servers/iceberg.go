package servers

import "context"

// Versions of the software that reads tables.
const (
	IcebergVersion   = "1.12.0"
	PyIcebergVersion = "0.12.0"
	PyArrowVersion   = "26.0.1"
	hadoopVersion    = "3.4.3"
)

// PyIcebergRequirements are for Python. PyIceberg reads Parquet files and stores through PyArrow.
var PyIcebergRequirements = []string{"pyiceberg==" + PyIcebergVersion, "pyarrow==" + PyArrowVersion}

// IcebergJars returns the directory that holds Iceberg's Java library, and the REST catalog of its own tests.
func IcebergJars(ctx context.Context) (string, error) {
	const iceberg = "org.apache.iceberg:iceberg-"
	artifacts := []string{
		iceberg + "core:" + IcebergVersion,
		iceberg + "data:" + IcebergVersion,
		iceberg + "parquet:" + IcebergVersion,
		iceberg + "aws:" + IcebergVersion,
		iceberg + "aws-bundle:" + IcebergVersion,
		// Parquet's reader needs Hadoop's classes, even where it uses none of its file systems.
		"org.apache.hadoop:hadoop-client-api:" + hadoopVersion,
		"org.apache.hadoop:hadoop-client-runtime:" + hadoopVersion,
		"org.slf4j:slf4j-simple:2.0.17",

		iceberg + "core:" + IcebergVersion + ":tests",
		"org.eclipse.jetty.ee10:jetty-ee10-servlet:12.1.15",
		"org.xerial:sqlite-jdbc:3.53.4.0",
	}
	return jars(ctx, "iceberg-"+IcebergVersion, artifacts, "")
}
