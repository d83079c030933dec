package tag

type Settings struct {
	Instance string `env:"HOSTNAME,required"`
}
