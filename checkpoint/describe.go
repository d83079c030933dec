package checkpoint

import (
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/cri-shim/cri-shim/checkpoint/internal/compat"
	"github.com/cri-shim/cri-shim/checkpoint/internal/format"
)

// configDump is the config.dump that checkpointctl reads.
type configDump struct {
	ID           string    `json:"id"`
	Name         string    `json:"name"`
	ImageName    string    `json:"rootfsImageName"`
	ImageRef     string    `json:"rootfsImageRef"`
	Runtime      string    `json:"runtime"`
	Created      time.Time `json:"createdTime"`
	Checkpointed time.Time `json:"checkpointedTime"`
}

// describe writes the documents and fills in the manifest. The pod runs again by now.
func (c *capture) describe() (err error) {
	m := &c.manifest
	m.ID, m.Handler, m.IPs, m.LeftOut = c.intent.ID, c.pod.Status.GetRuntimeHandler(), c.pod.IPs(), c.leftOut
	if m.Node, err = compat.ThisNode(c.criu); err != nil {
		return err
	}
	for _, v := range c.volumes {
		m.Volumes = append(m.Volumes, v.saved)
	}
	for i, ctr := range c.containers {
		m.Containers = append(m.Containers, ctr.saved)
		if err := c.describeContainer(i, ctr); err != nil {
			return inContainer(ctr.Name(), saveError("its description", err))
		}
	}
	return format.WriteJSON(c.intent.Output, format.PodConfigFile, c.pod.Config)
}

func (c *capture) describeContainer(i int, ctr *sourceContainer) error {
	dir := c.path(format.ContainerPath(i, ""))
	stats, err := os.ReadFile(filepath.Join(c.job(i).WorkDir, format.StatsFile))
	if err != nil {
		return err
	}
	return errors.Join(
		os.WriteFile(filepath.Join(dir, format.StatsFile), stats, 0o600),
		format.WriteJSON(dir, format.SpecFile, ctr.Spec),
		format.WriteJSON(dir, format.CRIConfigFile, ctr.Config),
		format.WriteJSON(dir, format.ConfigFile, configDump{
			ID:           ctr.Status.GetId(),
			Name:         ctr.Name(),
			ImageName:    ctr.Status.GetImage().GetImage(),
			ImageRef:     ctr.saved.ImageID,
			Runtime:      ctr.RuntimeType,
			Created:      time.Unix(0, ctr.Status.GetCreatedAt()),
			Checkpointed: c.manifest.Created,
		}),
	)
}
