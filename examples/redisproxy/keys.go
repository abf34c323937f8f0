package main

import (
	"math"
	"strings"
)

// maxName is longer than any name, so a name that is cut short matches none.
const maxName = 24

// keys says which arguments of a command are keys: the first, and every step-th up to last.
type keys struct{ last, step int }

// keysOf lists the commands that are passed on.
var keysOf = index(map[keys]string{
	{1, 1}: `append decr decrby get getdel getex getrange getset incr incrby incrbyfloat psetex set setex setnx setrange strlen
		bitcount bitfield bitfield_ro bitpos getbit setbit pfadd
		dump expire expireat expiretime persist pexpire pexpireat pexpiretime pttl restore ttl type
		hdel hexists hget hgetall hincrby hincrbyfloat hkeys hlen hmget hmset hrandfield hscan hset hsetnx hstrlen hvals
		lindex linsert llen lpop lpos lpush lpushx lrange lrem lset ltrim rpop rpush rpushx
		sadd scard sismember smembers smismember spop srandmember srem sscan
		zadd zcard zcount zincrby zlexcount zmscore zpopmax zpopmin zrandmember zrange zrangebylex zrangebyscore zrank zrem
		zremrangebylex zremrangebyrank zremrangebyscore zrevrange zrevrangebylex zrevrangebyscore zrevrank zscan zscore
		geoadd geodist geohash geopos geosearch xack xadd xdel xlen xrange xrevrange xtrim`,
	{2, 1}:           `geosearchstore lcs lmove rename renamenx rpoplpush smove zrangestore`,
	{math.MaxInt, 1}: `del exists mget pfcount pfmerge sdiff sdiffstore sinter sinterstore sunion sunionstore touch unlink`,
	{math.MaxInt, 2}: `mset msetnx`,
})

func index(lists map[keys]string) map[string]keys {
	byName := map[string]keys{}
	for k, names := range lists {
		for name := range strings.FieldsSeq(names) {
			byName[name] = k
		}
	}
	return byName
}
