<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>reactune</groupId>
  <artifactId>java-client</artifactId>
  <version>1</version>
  <description>Names the library that FruitSeller.java needs on its class path.</description>

  <dependencies>
    <dependency>
      <groupId>com.openai</groupId>
      <artifactId>openai-java</artifactId>
      <version>4.8.0</version>
    </dependency>
  </dependencies>
</project>
